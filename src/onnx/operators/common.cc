#include "onnx/operators/common.h"

#include <algorithm>
#include <numeric>
#include <unordered_set>

#include "ir/limits.h"
#include "onnx/ranks.h"
#include "ops/definition.h"

namespace supple::importer {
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
/// since passes/widen_halves.cc decides whether it rounds.
Tensor implicit_cast(const Tensor& x, DType type) {
  ir::Attributes attributes{{"dtype", std::string(info(type).ir_name)}, {"implicit", Shape{1}}};
  return {x.builder(), x.builder().apply(*ops::find("cast"), {x.var()}, std::move(attributes))};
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

Tensor number(const Tensor& x, const Dim& value) {
  return ops::from_dim(x.builder(), value, x.dtype());
}

Tensor flattened(const Tensor& x) { return reshape(x, {x.size()}); }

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

Tensor broadcast_input(const Node& node, int index, const Shape& shape,
                       const std::function<Tensor(const Tensor&)>& view) {
  ir::Builder& builder = node.builder();
  const ir::Var given = unwrap_optional(builder, node.value(index));
  const Values viewed = for_each_rank(builder, given, str("input ", index), [&](const Tensor& x) {
    const Tensor y = broadcastable_to(view(x), shape);
    const int64_t missing = is_unranked(given) ? std::ssize(shape) - y.rank() : 0;
    return Values{(missing == 0 ? y : unsqueeze(y, axis_range(0, missing))).var()};
  });
  return {builder, viewed.front()};
}

Tensor channels_last(const Tensor& x) { return move_axis(x, 1, x.rank() - 1); }

Tensor channels_first(const Tensor& x) { return move_axis(x, x.rank() - 1, 1); }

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

Shape valid_shape(const Node& node, const Shape& given) {
  const ir::Message otherwise = message(given, " is not a valid shape");
  Shape shape;
  for (const Dim& dim : given) shape.push_back(extent(node.builder(), dim, otherwise));
  return shape;
}

Dim bounded(const Dim& value) {
  constexpr int64_t kBound = int64_t{1} << 60;
  if (const std::optional<int64_t> known = value.constant()) {
    return std::clamp(*known, -kBound, kBound);
  }
  return is_wild(value) ? clamp(value, -kBound, kBound) : value;
}

AxisSet::AxisSet(ir::Builder& builder, const Shape& axes, int64_t rank) : rank_(rank) {
  ir::check_rank(std::max(rank, std::ssize(axes)));
  for (const Dim& given : axes) {
    const Dim axis = bounded(given);
    builder.require(both(ge(axis, -rank), lt(axis, rank)),
                    message("axis ", given, " is out of range for rank ", Dim(rank)));
    const Dim counted = select(lt(axis, 0), axis + rank, axis);
    for (const Dim& earlier : axes_) {
      builder.require(ne(counted, earlier), message("the axes ", axes, " name one axis twice"));
    }
    axes_.push_back(counted);
  }
}

Shape AxisSet::spread(const Shape& values, const Shape& others) const {
  Shape result = others;
  for (int64_t axis = 0; axis < rank_; ++axis) {
    for (size_t i = 0; i < axes_.size(); ++i) {
      result[axis] = select(eq(axes_[i], axis), values[i], result[axis]);
    }
  }
  return result;
}

Shape AxisSet::mask() const { return spread(Shape(axes_.size(), 1), Shape(rank_, 0)); }

std::optional<Axes> AxisSet::constant() const {
  Axes axes;
  for (const Dim& axis : axes_) {
    const std::optional<int64_t> known = axis.constant();
    if (!known) return std::nullopt;
    axes.push_back(*known);
  }
  return axes;
}

Shape without(const Shape& shape, const Shape& mask, int64_t count) {
  // Dim j of the result is dim j + k of `shape`, where k dims before that one are dropped. The last
  // choice that applies is the one that is made.
  Shape result = part(shape, 0, std::ssize(shape) - count);
  for (int64_t j = 0; j < std::ssize(result); ++j) {
    Dim dropped = 0;
    for (int64_t i = 0; i < j + count; ++i) {
      dropped = dropped + mask[i];
      if (i >= j) result[j] = select(gt(dropped, i - j), shape[i + 1], result[j]);
    }
  }
  return result;
}

ir::Var optional_input(const Node& node, int index) {
  return node.has_input(index) ? node.value(index) : nullptr;
}

Importer same_as(const std::string& name, int inputs) {
  return [=](const Node& node) {
    Values given;
    for (int i = 0; i < std::min(inputs, node.input_count()); ++i) {
      given.push_back(optional_input(node, i));
    }
    return importers().at(name)(node.with_inputs(std::move(given)));
  };
}

std::optional<Shape> attribute_or_input(const Node& node, const char* name, int index, int since) {
  if (node.opset() >= since) {
    return node.has_input(index) ? std::optional(node.dims(index)) : std::nullopt;
  }
  if (!node.has(name)) return std::nullopt;
  const std::vector<int64_t> values = node.integers(name);
  return Shape(values.begin(), values.end());
}

}  // namespace supple::importer
