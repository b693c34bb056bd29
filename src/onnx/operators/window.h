#pragma once

#include "onnx/node.h"

/// The attributes that convolutions and pools share.
namespace supple::importer {

/// A list as long as `fallback`, of numbers so small that their products with sizes cannot
/// overflow.
Axes small_list(const Node& node, const char* name, const Axes& fallback);

/// Such a list of positive numbers, with an entry for each of `count` axes. They default to 1.
Axes positive_list(const Node& node, const char* name, int64_t count);

struct PaddedWindow : ops::Window {
  Shape after;  ///< The padding at the end of each axis.
};

/// What to do where the padded image is shorter than the window.
enum class Overhang : uint8_t {
  Refused,  ///< There is no window, as in the specification.
  Pooled,   ///< There is one if less than a stride is missing, as in ONNX Runtime's pools.
};

/// How `taps` slide over the spatial dims `image`, from strides, dilations, pads, auto_pad and
/// ceil_mode. An auto_pad overrides the pads.
PaddedWindow read_window(const Node& node, const Shape& image, const Shape& taps,
                         Overhang overhang = Overhang::Refused);

/// The spatial dims of weights [outputs, inputs, taps...], which kernel_shape may repeat.
Shape taps_of(const Node& node, const Tensor& weights);

bool can_overlay(const Shape& taps, const ops::Window& window);

/// The reverse of sliding `window` over `image`: the sum of a plane for each of a few taps, moved
/// by that tap. The planes' spatial axes start at `first_axis`.
Tensor overlaid(const std::function<Tensor(const Shape& tap)>& plane_of, int64_t first_axis,
                const Shape& taps, const ops::Window& window, const Shape& image);

}  // namespace supple::importer
