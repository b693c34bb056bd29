#pragma once

#include <string>
#include <vector>

#include "onnx/table.h"

/// What several families of importers share.
namespace supple::importer {

using ir::message;

/// `x` in the type that arithmetic on it is done in, so that a formula rounds only once.
Tensor widened(const Tensor& x);
/// The same for an `x` that must hold floats.
Tensor widened_float(const Tensor& x);
/// The result `x` of such arithmetic in the node's `type`. A chain of 16-bit operators is rounded
/// only where it ends: see passes/widen_halves.cc.
Tensor narrowed(const Tensor& x, DType type);
/// `x` rounded to `type` wherever it stands, and widened again.
Tensor rounded(const Tensor& x, DType type);
/// `value` as a scalar of the type of `x`.
Tensor number(const Tensor& x, const Dim& value);
/// The elements of `x`, as a vector.
Tensor flattened(const Tensor& x);
/// `x` in reverse order along `axis`.
Tensor flipped(const Tensor& x, int64_t axis);
/// `x`, after a check that it has `shape`. `what` names it in the error.
Tensor with_shape(const Tensor& x, const Shape& shape, const std::string& what);
/// `x`, after a check that it broadcasts to `shape`.
Tensor broadcastable_to(const Tensor& x, const Shape& shape);
/// Input `index`, or what `view` makes of it, which must broadcast to `shape`. No rank is chosen.
Tensor broadcast_input(const Node& node, int index, const Shape& shape,
                       const std::function<Tensor(const Tensor&)>& view = std::identity());
/// [batch, channels, spatial...] to [batch, spatial..., channels], and back.
Tensor channels_last(const Tensor& x);
Tensor channels_first(const Tensor& x);

/// `first`, `first` + 1, ... `end` - 1.
Axes axis_range(int64_t first, int64_t end);
/// shape[first:end].
Shape part(const Shape& shape, int64_t first, int64_t end);
Shape joined(std::initializer_list<Shape> parts);

/// `value` as the length of an axis, after a check that it is one.
Dim extent(ir::Builder& builder, const Dim& value, const ir::Message& otherwise);
/// The same for each of `given`.
Shape valid_shape(const Node& node, const Shape& given);

/// `value`, limited to where sums of a few such cannot overflow.
Dim bounded(const Dim& value);

/// Some of the axes of a tensor. They may be known only at run time; where they are constant, all
/// that is computed from them is too.
class AxisSet {
 public:
  /// Checks that `axes` are in range and distinct. Negative ones count from the end.
  AxisSet(ir::Builder& builder, const Shape& axes, int64_t rank);

  /// For each axis: its entry in `values` if it is in the set, else its entry in `others`.
  Shape spread(const Shape& values, const Shape& others) const;
  /// For each axis: 1 if it is in the set, else 0.
  Shape mask() const;
  /// The axes, if they are constant.
  std::optional<Axes> constant() const;

 private:
  Shape axes_;
  int64_t rank_;
};

/// `shape` without the `count` dims where `mask` is 1.
Shape without(const Shape& shape, const Shape& mask, int64_t count);

/// Input `index`, or null if the node leaves it out.
ir::Var optional_input(const Node& node, int index);
/// The importer of the operator `name`, for one whose attributes and whose first `inputs` mean the
/// same. Any further input stays unread.
Importer same_as(const std::string& name, int inputs);

/// The list that is the attribute `name` before version `since`, and input `index` from then on.
std::optional<Shape> attribute_or_input(const Node& node, const char* name, int index, int since);

}  // namespace supple::importer
