#include "onnx/operators/window.h"

#include <algorithm>

#include "onnx/operators/common.h"
#include "ops/indexing.h"

namespace supple::importer {

Axes small_list(const Node& node, const char* name, const Axes& fallback) {
  constexpr int64_t kLargest = 1 << 24;
  Axes values = node.integers(name, fallback);
  for (const int64_t value : values) {
    if (-kLargest <= value && value <= kLargest) continue;
    throw Error(str("the attribute '", name, "' holds ", value, ", and the limit is ", kLargest));
  }
  return values;
}

Axes positive_list(const Node& node, const char* name, int64_t count) {
  Axes values = small_list(node, name, Axes(count, 1));
  if (std::ranges::any_of(values, [](int64_t value) { return value < 1; })) {
    throw Error(str("the attribute '", name, "' must be positive"));
  }
  return values;
}

PaddedWindow read_window(const Node& node, const Shape& image, const Shape& taps,
                         Overhang overhang) {
  const int64_t count = std::ssize(image);
  const std::string mode = node.option("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
  const Axes none(2 * count, 0);
  const Axes listed = small_list(node, "pads", none);
  const Axes& pads = mode == "NOTSET" ? listed : none;
  const bool rounds_up = node.flag("ceil_mode");
  const ir::Message too_large = message("a window of ", taps, " does not fit an image of ", image);
  PaddedWindow window;
  window.strides = positive_list(node, "strides", count);
  window.dilations = positive_list(node, "dilations", count);
  for (int64_t axis = 0; axis < count; ++axis) {
    const Dim stride = window.strides[axis];
    const Dim reach = (taps[axis] - 1) * window.dilations[axis] + 1;
    Dim before = pads[axis];
    Dim after = pads[count + axis];
    Dim output = (image[axis] + before + after - reach) / stride + 1;
    if (mode.starts_with("SAME")) {
      output = ceil_div(image[axis], stride);
      const Dim total = max((output - 1) * stride + reach - image[axis], 0);
      before = mode == "SAME_UPPER" ? total / 2 : total - total / 2;
      after = total - before;
    } else if (rounds_up) {
      // A last window may hang over the end, but must start before the padding there.
      output = ceil_div(image[axis] + before + min(after - reach + stride, 0), stride);
    } else if (overhang == Overhang::Pooled && stride != 1 &&
               !prove(le(reach, before + after + 1))) {
      // ONNX Runtime's division rounds toward zero. It refuses an empty image, which stays empty.
      const Dim shortest = reach - before - after - stride + 1;
      node.builder().require(ge(image[axis], shortest - stride), too_large);
      output = max(output, ge(image[axis], max(shortest, 1)));
    }
    window.before.push_back(before);
    window.after.push_back(after);
    window.output.push_back(extent(node.builder(), output, too_large));
  }
  return window;
}

Shape taps_of(const Node& node, const Tensor& weights) {
  const Shape taps = part(weights.shape(), 2, weights.rank());
  if (node.has("kernel_shape")) {
    const Axes listed = positive_list(node, "kernel_shape", std::ssize(taps));
    for (size_t axis = 0; axis < taps.size(); ++axis) {
      node.builder().require(eq(taps[axis], listed[axis]),
                             message("kernel_shape is ", Shape(listed.begin(), listed.end()),
                                     ", but the weights have shape ", weights.shape()));
    }
  }
  for (const Dim& length : taps) {
    node.builder().require(gt(length, 0), message("the weights have shape ", weights.shape()));
  }
  return node.builder().simplify(taps);
}

bool can_overlay(const Shape& taps, const ops::Window& window) {
  constexpr int64_t kMostTaps = 16;
  const auto area = product(taps).constant();
  return area > 0 && area <= kMostTaps && window.strides == Axes(taps.size(), 1);
}

Tensor overlaid(const std::function<Tensor(const Shape& tap)>& plane_of, int64_t first_axis,
                const Shape& taps, const ops::Window& window, const Shape& image) {
  std::optional<Tensor> total;
  for (int64_t number = 0; number < *product(taps).constant(); ++number) {
    const Shape tap = ops::unflatten(number, taps);
    const Tensor plane = plane_of(tap);
    Shape before(plane.rank(), 0);
    Shape after = before;
    for (size_t axis = 0; axis < taps.size(); ++axis) {
      const size_t at = first_axis + axis;
      before[at] = tap[axis] * window.dilations[axis] - window.before[axis];
      after[at] = image[axis] - before[at] - window.output[axis];
    }
    total = total.value_or(like(plane, 0)) + pad(plane, before, after, like(plane, 0));
  }
  return total.value();
}

}  // namespace supple::importer
