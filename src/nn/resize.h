#pragma once

#include <optional>
#include <vector>

#include "nn/tensors.h"

/// Resizing. Each axis has its own map from output positions to input positions, and the result is
/// gathered through those maps.
namespace supple::nn {

enum class Filter : uint8_t { Nearest, Linear, Cubic };

/// The input position of output position x.
enum class Coordinates : uint8_t {
  HalfPixel,           ///< (x + 0.5) / scale - 0.5.
  HalfPixelSymmetric,  ///< The same, centered where the output's length has been rounded.
  HalfPixelOrFirst,    ///< The same as HalfPixel, but 0 for an output of length 1.
  HalfPixelUnshifted,  ///< (x + 0.5) / scale.
  Asymmetric,          ///< x / scale.
  AlignCorners,        ///< The first and last positions are those of the input.
  Crop,                ///< They are the `start` and `end` of the axis.
};

/// How the nearest filter makes a position whole.
enum class Rounding : uint8_t { HalfDown, HalfUp, Floor, Ceil, CeilIfShrinking };

struct ResizeOptions {
  Filter filter = Filter::Nearest;
  Coordinates coordinates = Coordinates::HalfPixel;
  Rounding rounding = Rounding::HalfDown;
  double cubic_a = -0.75;         ///< The parameter of Keys' cubic convolution.
  bool excludes_outside = false;  ///< Taps outside the input have no weight.
  bool antialias = false;
  double extrapolation = 0;  ///< What a crop finds outside the input.
};

/// `numerator` / `denominator`.
struct Ratio {
  Dim numerator, denominator;
};

struct ResizedAxis {
  int64_t axis;
  Dim from, to;  ///< Its length before and after.
  Tensor scale;  ///< A float32 scalar.
  std::optional<Ratio> exact_scale = {};
  /// For a crop alone: the region of interest, as float32 fractions of the axis.
  std::optional<Tensor> start = {}, end = {};
};

/// `axes` of `x`, each times a float32 scalar of `scales`. Lengths are rounded down.
std::vector<ResizedAxis> axes_by_scales(const Tensor& x, const Axes& axes,
                                        const std::vector<Tensor>& scales);

/// Whether each axis gets its size, or all get the one scale that stays within or covers the sizes.
enum class AspectRatio : uint8_t { Stretch, NotLarger, NotSmaller };

std::vector<ResizedAxis> axes_by_sizes(const Tensor& x, const Axes& axes, const Shape& sizes,
                                       AspectRatio policy);

Tensor resize(const Tensor& x, std::vector<ResizedAxis> axes, const ResizeOptions& options);

}  // namespace supple::nn
