#pragma once

#include <string>
#include <vector>

#include "nn/tensors.h"
#include "onnx/table.h"

/// What several families of importers share.
namespace supple::importer {

using ir::message;
using nn::axis_range, nn::bounded, nn::broadcastable_to, nn::extent, nn::flipped, nn::joined,
    nn::narrowed, nn::number, nn::part, nn::rounded, nn::row, nn::widened, nn::widened_float,
    nn::with_shape;

/// The elements of `x`, as a vector.
Tensor flattened(const Tensor& x);
/// Input `index`, or what `view` makes of it, which must broadcast to `shape`. No rank is chosen.
Tensor broadcast_input(const Node& node, int index, const Shape& shape,
                       const std::function<Tensor(const Tensor&)>& view = std::identity());
/// [batch, channels, spatial...] to [batch, spatial..., channels], and back.
Tensor channels_last(const Tensor& x);
Tensor channels_first(const Tensor& x);

/// `given`, after a check that each of its dims is the length of an axis.
Shape valid_shape(const Node& node, const Shape& given);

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
/// The first output that the importer of the operator `name` gives for `node`.
Tensor first_result(const std::string& name, const Node& node);
/// The importer of the operator `name`, for one whose attributes and whose first `inputs` mean the
/// same. Any further input stays unread.
Importer same_as(const std::string& name, int inputs);

/// The list that is the attribute `name` before version `since`, and input `index` from then on.
std::optional<Shape> attribute_or_input(const Node& node, const char* name, int index, int since);

}  // namespace supple::importer
