#include "passes/rows/factors.h"

#include <algorithm>

namespace supple::passes {
namespace {

using namespace ops;
using Factors = std::optional<std::vector<Factor>>;

const Factor kAbsent{-1, 1, 1};

Dim size_after(const Shape& shape, int64_t axis) {
  return product(std::span(shape).subspan(axis + 1));
}

/// Whether an operator that works along some axes leaves `axis` as it is.
bool leaves_alone(const Var& var, int64_t axis) {
  const Shape& shape = var->tensor().shape;
  const bool is_as_long = operand(var, 0)->tensor().shape[axis] == shape[axis];
  if (const auto slice = kSlice.match(var))
    return is_as_long && slice->starts[axis] == Dim(0) && slice->steps[axis] == Dim(1);
  if (const auto pad = kPad.match(var)) return is_as_long && pad->before[axis] == Dim(0);
  if (const auto pad = kExtend.match(var)) return is_as_long && pad->before[axis] == Dim(0);
  if (const auto reduce = kReduce.match(var)) return std::ranges::count(reduce->axes, axis) == 0;
  if (const auto scan = kCumulate.match(var)) return scan->axis != axis;
  if (const auto concat = kConcat.match(var)) return concat->axis != axis;
  if (const auto repeat = kRepeat.match(var)) return repeat->axis != axis;
  return axis + 1 < std::ssize(shape);
}

/// The axis of operand `i` that `axis` of the result reads, -1 if none, or nothing if the operator
/// mixes its positions.
std::optional<int64_t> axis_behind(const Var& var, size_t i, int64_t axis) {
  const int64_t rank = std::ssize(var->tensor().shape);
  const int64_t aligned =
      std::max<int64_t>(axis - rank + std::ssize(operand(var, i)->tensor().shape), -1);
  if (op_of(var).fusion == Fusion::Elementwise) return aligned;
  if (const auto transpose = kTranspose.match(var)) return transpose->permutation[axis];
  if (as_op(var, kMatmul)) return axis == rank - (i == 0 ? 1 : 2) ? -1 : aligned;
  if (const auto gather = kGather.match(var)) {
    if (i > 0) return aligned;
    const Axes& follows = gather->follows;
    const auto found = std::ranges::find(follows, axis);
    if (found == follows.end()) return -1;
    const bool is_whole =
        std::ranges::count(follows, axis) == 1 &&
        operand(var, 0)->tensor().shape[found - follows.begin()] == gather->shape[axis];
    return is_whole ? std::optional(found - follows.begin()) : std::nullopt;
  }
  const bool has_axes =
      is_any_of(var, {kSlice, kPad, kExtend, kReduce, kCumulate, kConcat, kRepeat, kTopK});
  return has_axes && leaves_alone(var, axis) ? std::optional(aligned) : std::nullopt;
}

}  // namespace

std::optional<Factor> reshaped(const Factor& of, const Shape& from, const Shape& to) {
  const Dim stride = of.inner * size_after(from, of.axis);
  if (stride == Dim(0) || of.extent == Dim(0)) return std::nullopt;
  for (int64_t axis = 0; axis < std::ssize(to); ++axis) {
    const Dim after = size_after(to, axis);
    const auto inner = after == Dim(0) ? std::nullopt : exact_quotient(stride, after);
    if (inner && exact_quotient(to[axis], *inner * of.extent))
      return Factor{axis, *inner, of.extent};
  }
  return std::nullopt;
}

Factors factors_behind(const Var& var, const Factor& factor) {
  const auto* apply = var->as<ir::Apply>();
  if (!apply || !apply->op->is_pure || apply->operands.empty() || !is_known_tensor(var->type))
    return std::nullopt;
  const Shape& shape = var->tensor().shape;
  if (factor.axis < 0) return std::vector(apply->operands.size(), kAbsent);
  if (as_op(var, kReshape)) {
    const auto behind = reshaped(factor, shape, operand(var, 0)->tensor().shape);
    return behind ? Factors({*behind}) : std::nullopt;
  }
  std::vector<Factor> found;
  for (size_t i = 0; i < apply->operands.size(); ++i) {
    const auto axis = axis_behind(var, i, factor.axis);
    if (!axis) return std::nullopt;
    const Shape& own = apply->operands[i]->tensor().shape;
    if (*axis < 0) {
      found.push_back(kAbsent);
    } else if (own[*axis] == shape[factor.axis]) {
      found.push_back({*axis, factor.inner, factor.extent});
    } else if (own[*axis] == Dim(1) || factor == whole_axis(shape, factor.axis)) {
      found.push_back(whole_axis(own, *axis));
    } else {
      return std::nullopt;
    }
  }
  return found;
}

Split::Split(const Shape& shape, const std::vector<Factor>& factors) : axes_(factors.size(), -1) {
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    std::vector<size_t> own;
    for (size_t i = 0; i < factors.size(); ++i) {
      if (factors[i].axis == axis) own.push_back(i);
    }
    const auto is_outer = [&](size_t a, size_t b) {
      return exact_quotient(factors[a].inner, factors[b].inner * factors[b].extent).has_value();
    };
    if (own.size() == 2 && !is_outer(own[0], own[1])) std::swap(own[0], own[1]);
    Dim rest = shape[axis];
    for (const size_t i : own) {
      const Dim span = factors[i].inner * factors[i].extent;
      const auto outer = rest == span ? Dim(1) : exact_quotient(rest, span);
      CHECK(outer) << span << " is no factor of " << rest;
      if (outer != Dim(1)) shape_.push_back(outer.value_or(1));
      axes_[i] = std::ssize(shape_);
      shape_.push_back(factors[i].extent);
      rest = factors[i].inner;
    }
    if (own.empty() || rest != Dim(1)) shape_.push_back(rest);
    sources_.resize(shape_.size(), axis);
  }
}

Shape Split::resized(const Shape& extents) const {
  Shape shape = shape_;
  for (size_t i = 0; i < axes_.size(); ++i) {
    if (axes_[i] >= 0) shape[axes_[i]] = extents[i];
  }
  return shape;
}

Shape Split::merged(const Shape& extents) const {
  const Shape parts = resized(extents);
  Shape shape(sources_.empty() ? 0 : sources_.back() + 1, 1);
  for (size_t i = 0; i < parts.size(); ++i) shape[sources_[i]] = shape[sources_[i]] * parts[i];
  return shape;
}

Tensor rebuilt(ir::Builder& builder, const Var& var, const std::vector<Tensor>& operands,
               const Shape& shape) {
  ir::Attributes attributes = var->as<ir::Apply>()->attributes;
  if (attributes.contains("shape")) attributes["shape"] = shape;
  builder.origins = var->origins;
  return ops::apply(builder, op_of(var), operands, std::move(attributes));
}

}  // namespace supple::passes
