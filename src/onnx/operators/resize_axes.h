#pragma once

#include <optional>
#include <string>
#include <vector>

#include "onnx/node.h"

/// What Resize does to each axis, from its scales, sizes and region of interest.
namespace supple::importer {

/// `numerator` / `denominator`.
struct Ratio {
  Dim numerator, denominator;
};

struct ResizedAxis {
  int64_t axis;
  Dim from, to;  ///< Its length before and after.
  Tensor scale;  ///< A float32 scalar.
  std::optional<Ratio> exact_scale = {};
  /// The region of interest, as fractions of the axis. Only tf_crop_and_resize has one.
  std::optional<Tensor> start = {}, end = {};
};

/// The axes of `x` that the node may change. `crops` says that it has a region of interest.
std::vector<ResizedAxis> read_resized_axes(const Node& node, const Tensor& x, bool crops);

}  // namespace supple::importer
