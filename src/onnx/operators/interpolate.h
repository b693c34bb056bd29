#pragma once

#include <optional>
#include <vector>

#include "ops/ops.h"

/// Weighted sums of neighbouring elements, which Resize, GridSample and RoiAlign share. All index
/// and weight tensors broadcast to the result, and keep their smallest shape.
namespace supple::importer {

/// One neighbour along one axis.
struct Tap {
  ops::Subscript index;                    ///< In range.
  std::optional<ops::Tensor> weight = {};  ///< 1 if there is none.
  std::optional<ops::Tensor> counts = {};  ///< Where this is false, the tap reads zero.
};
using Taps = std::vector<Tap>;

/// Combines the weighted elements of `x` for each choice of a tap from every axis.
ops::Tensor interpolate(const ops::Tensor& x, const std::vector<Taps>& axes, const Shape& shape,
                        ops::BinaryOp combine = ops::BinaryOp::Add);

/// The weight of an element at `distance` >= 0, by Keys' cubic convolution with the parameter `a`.
ops::Tensor cubic_weight(const ops::Tensor& distance, double a);

/// The two or four taps around the real `position`. Their indices may be out of range.
Taps linear_taps(const ops::Tensor& position);
Taps cubic_taps(const ops::Tensor& position, double a);

/// The whole number `position` as an index, with room for small sums.
ops::Tensor to_index(const ops::Tensor& position);

/// The position on an axis of `length` that is nearest to `index`.
ops::Tensor clamp_index(const ops::Tensor& index, const Dim& length);

}  // namespace supple::importer
