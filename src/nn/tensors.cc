#include "nn/tensors.h"

#include <algorithm>
#include <numeric>
#include <unordered_set>

#include "ops/definition.h"

namespace supple::nn {
namespace {

/// Whether `value` may be beyond the length of any axis, other than by arithmetic on such lengths.
bool is_wild(const Dim& value) {
  std::unordered_set<Dim> seen;
  for (Shape pending{value}; !pending.empty();) {
    const Dim dim = pending.back();
    pending.pop_back();
    const shape::Range range = dim.range();
    if (range.min >= -shape::kMaxExtent && range.max <= shape::kMaxExtent) continue;
    if (dim.operands().empty()) return true;
    if (seen.insert(dim).second) std::ranges::copy(dim.operands(), std::back_inserter(pending));
  }
  return false;
}

/// A cast between float32 and a 16-bit float that the model did not ask for. It is not folded,
/// since passes/accuracy/widen_halves.cc decides whether it rounds.
Tensor implicit_cast(const Tensor& x, DType type) {
  return {x.builder(),
          x.builder().apply(definition(ops::kCast), {x.var()}, ops::kCast.encode({type, true}))};
}

}  // namespace

Tensor widened(const Tensor& x) {
  const bool is_implicit = is_half(x.dtype()) && !x.var()->as<ir::Constant>();
  return is_implicit ? implicit_cast(x, DType::F32) : cast(x, compute_type(x.dtype()));
}

Tensor narrowed(const Tensor& x, DType type) {
  return is_half(type) && x.dtype() != type ? implicit_cast(x, type) : cast(x, type);
}

Tensor rounded(const Tensor& x, DType type) {
  return cast(cast(widened(x), type), compute_type(type));
}

Tensor widened_float(const Tensor& x) {
  if (!is_float(x.dtype())) throw Error(str("it does not take ", x.dtype()));
  return widened(x);
}

Tensor wide_product(const Tensor& a, const Tensor& b, ops::MatmulAttributes attributes) {
  attributes.widens = is_half(a.dtype()) && a.dtype() == b.dtype();
  if (attributes.widens) return make(ops::kMatmul, {a, b}, attributes);
  return make(ops::kMatmul, {widened_float(a), widened_float(b)}, attributes);
}

Tensor number(const Tensor& x, const Dim& value) {
  return ops::from_dim(x.builder(), value, x.dtype());
}

Tensor flipped(const Tensor& x, int64_t axis) {
  Shape starts(x.rank(), 0);
  Shape steps(x.rank(), 1);
  starts[axis] = x.dim(axis) - 1;
  steps[axis] = -1;
  return slice(x, starts, steps, x.shape());
}

Tensor with_shape(const Tensor& x, const Shape& shape, const std::string& what) {
  const ir::Message otherwise = message(what, " must have shape ", shape, ", but has ", x.shape());
  if (x.rank() != std::ssize(shape)) throw Error(otherwise.to_string());
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    x.builder().require(eq(x.dim(axis), shape[axis]), otherwise);
  }
  return reshape(x, shape);
}

Tensor broadcastable_to(const Tensor& x, const Shape& shape) {
  const ir::Message otherwise = message("cannot broadcast ", x.shape(), " to ", shape);
  const int64_t skipped = std::ssize(shape) - x.rank();
  if (skipped < 0) throw Error(otherwise.to_string());
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    x.builder().require(either(eq(x.dim(axis), shape[skipped + axis]), eq(x.dim(axis), 1)),
                        otherwise);
  }
  return x;
}

Tensor row(const Tensor& x, const Dim& position) {
  const Shape shape = x.shape();
  return reshape(slice(x, 0, position, 1), {shape.begin() + 1, shape.end()});
}

Axes axis_range(int64_t first, int64_t end) {
  Axes axes(std::max<int64_t>(end - first, 0));
  std::iota(axes.begin(), axes.end(), first);
  return axes;
}

Shape part(const Shape& shape, int64_t first, int64_t end) {
  return {shape.begin() + first, shape.begin() + end};
}

Shape joined(std::initializer_list<Shape> parts) {
  Shape whole;
  for (const Shape& each : parts) whole.insert(whole.end(), each.begin(), each.end());
  return whole;
}

Dim extent(ir::Builder& builder, const Dim& value, const ir::Message& otherwise) {
  builder.require(ge(value, 0), otherwise);
  // A formula of other tensors' dims is checked where its tensor is allocated.
  if (!is_wild(value)) return builder.simplify(max(value, 0));
  builder.require(le(value, shape::kMaxExtent), otherwise);
  return builder.simplify(clamp(value, 0, shape::kMaxExtent));
}

Dim bounded(const Dim& value) {
  constexpr int64_t kBound = int64_t{1} << 60;
  if (const std::optional<int64_t> known = value.constant()) {
    return std::clamp(*known, -kBound, kBound);
  }
  return is_wild(value) ? clamp(value, -kBound, kBound) : value;
}

}  // namespace supple::nn
