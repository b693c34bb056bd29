// Convolutions. They run channels-last, between transposes that the layout pass cancels.

#include <algorithm>

#include "onnx/operators/common.h"
#include "onnx/operators/products.h"
#include "onnx/operators/window.h"

namespace supple::importer {
namespace {

/// ONNX forbids pads beside auto_pad. Zeros say nothing, so they may stay.
void refuse_two_paddings(const Node& node) {
  const std::string mode = node.option("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
  if (mode == "NOTSET" || !node.has("pads")) return;
  if (std::ranges::all_of(node.integers("pads"), [](int64_t pad) { return pad == 0; })) return;
  throw Error("it cannot have the attribute 'pads' where auto_pad is " + mode);
}

/// The channels-last `y` with the node's bias, channels first.
Tensor finish(const Node& node, const Tensor& y) {
  if (!node.has_input(2)) return channels_first(y);
  return channels_first(y + with_shape(node.input(2), {y.dim(y.rank() - 1)}, "the bias"));
}

Results import_conv(const Node& node) {
  const Tensor x = node.input_of_rank_at_least(0, 3);
  return finish(node, convolve(node, x, node.input(1, x.rank())));
}

/// A depthwise convolution whose left padding is the end of the previous call's input.
Results import_causal_conv_with_state(const Node& node) {
  const Tensor x = node.input(0, 3);
  const Dim taps = taps_of(node, node.input(1, 3)).front();
  const Tensor weights = with_shape(node.input(1), {x.dim(1), 1, taps}, "the weights");
  const int64_t dilation = node.integer("dilation", 1);
  if (dilation < 1 || dilation > 1 << 24) throw Error(str("the dilation is ", dilation));
  const Dim history = (taps - 1) * dilation;
  const Shape state = {x.dim(0), x.dim(1), history};
  const Tensor past = node.has_input(3) ? with_shape(node.input(3), state, "the past state")
                                        : broadcast_to(like(x, 0), state);
  const Tensor whole = ops::concat({past, x}, 2);
  const Tensor signal = channels_last(widened_float(whole));
  const Tensor filters = transpose(widened(weights), {2, 1, 0});
  const auto filtered = [&] {
    if (const std::optional<int64_t> groups = x.dim(1).constant()) {
      return conv(signal, filters, {{1}, {dilation}, {0}, {x.dim(2)}}, *groups);
    }
    // The number of a convolution's groups must be constant.
    const Tensor position = ops::iota(node.builder(), x.dim(2), 0, 2);
    const Tensor offset = ops::iota(node.builder(), taps) * number(position, dilation);
    const Tensor windows = take(signal, 1, position + offset);
    return squeeze(sum(windows * squeeze(filters, {1}), {2}), {2});
  };
  Tensor y = filtered();
  if (node.has_input(2)) y = y + widened(with_shape(node.input(2), {x.dim(1)}, "the bias"));
  if (node.option("activation", {"none", "silu", "swish"}) != "none") y = y * sigmoid(y);
  return {channels_first(cast(y, x.dtype())), slice(whole, 2, x.dim(2), history)};
}

Results import_conv_transpose(const Node& node) {
  const Tensor x = node.input_of_rank_at_least(0, 3);
  refuse_two_paddings(node);
  return finish(node, convolve_transposed(node, x, node.input(1, x.rank())));
}

}  // namespace

int64_t group_count(const Node& node) {
  const int64_t groups = node.integer("group", 1);
  if (groups < 1) throw Error(str("the number of groups is ", groups));
  return groups;
}

Tensor convolve(const Node& node, const Tensor& x, const Tensor& weights) {
  if (x.rank() < 3 || weights.rank() != x.rank()) {
    throw Error(str("cannot convolve ", x.shape(), " with ", weights.shape()));
  }
  refuse_two_paddings(node);
  const ops::Window window =
      read_window(node, part(x.shape(), 2, x.rank()), taps_of(node, weights));
  Axes taps_first = axis_range(2, x.rank());
  taps_first.insert(taps_first.end(), {1, 0});
  return conv(channels_last(x), transpose(weights, taps_first), window, group_count(node));
}

Table convolution_operators() {
  return {
      {"CausalConvWithState", import_causal_conv_with_state},
      {"Conv", import_conv},
      {"ConvTranspose", import_conv_transpose},
  };
}

}  // namespace supple::importer
