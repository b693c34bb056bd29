#pragma once

#include <optional>
#include <vector>

#include "nn/tensors.h"

/// Weighted sums of neighbouring elements, for resizing and for sampling at computed places. All
/// index and weight tensors broadcast to the result, and keep their smallest shape.
namespace supple::nn {

/// One neighbour along one axis.
struct Tap {
  ops::Subscript index;               ///< In range.
  std::optional<Tensor> weight = {};  ///< 1 if there is none.
  std::optional<Tensor> counts = {};  ///< Where this is false, the tap reads zero.
};
using Taps = std::vector<Tap>;

/// Combines the weighted elements of `x` for each choice of a tap from every axis.
Tensor interpolate(const Tensor& x, const std::vector<Taps>& axes, const Shape& shape,
                   BinaryOp combine = BinaryOp::Add);

/// The weight of an element at `distance` >= 0, by Keys' cubic convolution with the parameter `a`.
Tensor cubic_weight(const Tensor& distance, double a);

/// The two or four taps around the real `position`. Their indices may be out of range.
Taps linear_taps(const Tensor& position);
Taps cubic_taps(const Tensor& position, double a);

/// The whole number `position` as an index, with room for small sums.
Tensor to_index(const Tensor& position);

/// The position on an axis of `length` that is nearest to `index`.
Tensor clamp_index(const Tensor& index, const Dim& length);

}  // namespace supple::nn
