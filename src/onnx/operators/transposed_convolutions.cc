// Transposed convolutions, as plain ones with an output channel for each phase.
//
// Along one axis, tap t of input i adds to position i * stride + t * dilation. Taps a `period`
// apart reach the same positions, from inputs a `spacing` apart. So with t = round * period +
// phase,
//
//   full[q * stride + phase * dilation] = sum over rounds j of x[q - j * spacing] * w[t],
//
// which is a dilated convolution. Unless the period divides the taps, the first phases have one
// round more than the rest. The two kinds get a convolution each: to fill the shorter ones with
// zeros would carry a NaN or an infinity to results that do not depend on it.

#include <numeric>

#include "onnx/operators/common.h"
#include "onnx/operators/products.h"
#include "onnx/operators/window.h"
#include "ops/indexing.h"

namespace supple::importer {
namespace {

/// `x` with `axis` extended by zeros to `length`.
Tensor extended(const Tensor& x, int64_t axis, const Dim& length) {
  Shape after(x.rank(), 0);
  after[axis] = length - x.dim(axis);
  return pad(x, Shape(x.rank(), 0), after, like(x, 0));
}

/// `x` with the `count` axes from `axis` on replaced by axes of `dims`.
Tensor reshape_axis(const Tensor& x, int64_t axis, int64_t count, const Shape& dims) {
  const Shape shape = x.shape();
  return reshape(x, joined({part(shape, 0, axis), dims, part(shape, axis + count, x.rank())}));
}

/// The part of a transposed convolution's full result that is its output.
struct Crop {
  Shape starts, lengths;
};

Crop read_crop(const Node& node, const Shape& image, const Shape& taps, const Axes& strides,
               const Axes& dilations) {
  const int64_t count = std::ssize(image);
  const std::string mode = node.option("auto_pad", {"NOTSET", "VALID", "SAME_UPPER", "SAME_LOWER"});
  const Axes none(2 * count, 0);
  const Axes pads = mode == "NOTSET" ? small_list(node, "pads", none) : none;
  const Axes extra = small_list(node, "output_padding", Axes(count, 0));
  Axes wanted = node.has("output_shape") ? node.integers("output_shape") : Axes{};
  if (std::ssize(wanted) == count + 2) wanted.erase(wanted.begin(), wanted.begin() + 2);
  if (!wanted.empty() && std::ssize(wanted) != count)
    throw Error("output_shape has the wrong rank");

  Crop crop;
  for (int64_t axis = 0; axis < count; ++axis) {
    const Dim full =
        (image[axis] - 1) * strides[axis] + (taps[axis] - 1) * dilations[axis] + 1 + extra[axis];
    Dim start = pads[axis];
    Dim length = full - start - pads[count + axis];
    if (!wanted.empty() || mode.starts_with("SAME")) {
      length = wanted.empty() ? image[axis] * strides[axis] : wanted[axis];
      const Dim total = max(full - length, 0);
      start = mode == "SAME_UPPER" ? total / 2 : total - total / 2;
    }
    const ir::Message otherwise = message("the padding does not suit an image of ", image);
    crop.starts.push_back(extent(node.builder(), start, otherwise));
    crop.lengths.push_back(extent(node.builder(), length, otherwise));
  }
  return crop;
}

/// One spatial axis.
struct Axis {
  int64_t stride, dilation;
  Dim taps;
  Dim start, length;  ///< Of the output, within the full result.

  /// No tap reaches a position that is not a multiple of this.
  int64_t gap() const { return std::gcd(stride, dilation); }
  int64_t period() const { return stride / gap(); }
  int64_t spacing() const { return dilation / gap(); }
  /// How many values of q the output needs.
  Dim strides() const { return ceil_div(start + length, stride); }
};

/// [batch, q..., group, phase..., output], for channels-last `x` and for weights
/// [group, input, output, round, phase, round, phase, ...] that have no filling.
Tensor convolve_phases(const Tensor& x, Tensor weights, const std::vector<Axis>& axes,
                       int64_t groups) {
  const int64_t count = std::ssize(axes);
  ops::Window window{Axes(count, 1), {}, {}, {}};
  Shape rounds;
  Shape channels{groups};
  Axes order;
  Axes phase_axes;
  for (int64_t i = 0; i < count; ++i) {
    order.push_back(3 + 2 * i);
    phase_axes.push_back(4 + 2 * i);
    rounds.push_back(weights.dim(order.back()));
    channels.push_back(weights.dim(phase_axes.back()));
    if (rounds.back() != Dim(1)) weights = flipped(weights, order.back());
    window.dilations.push_back(axes[i].spacing());
    window.before.push_back((rounds.back() - 1) * axes[i].spacing());
    window.output.push_back(axes[i].strides());
  }
  channels.push_back(weights.dim(2));
  if (product(rounds) == Dim(0)) {
    return broadcast_to(like(x, 0), joined({{x.dim(0)}, window.output, channels}));
  }
  order.insert(order.end(), {1, 0});
  order.insert(order.end(), phase_axes.begin(), phase_axes.end());
  order.push_back(2);
  const Shape filters = joined({rounds, {weights.dim(1), product(channels)}});
  return reshape_axis(conv(x, reshape(transpose(weights, order), filters), window, groups),
                      count + 1, 1, channels);
}

/// The same for weights whose axes from number `first` on are still plain taps.
Tensor phases_of(const Tensor& x, const Tensor& weights, const std::vector<Axis>& axes,
                 int64_t groups, int64_t first = 0) {
  if (first == std::ssize(axes)) return convolve_phases(x, weights, axes, groups);
  const int64_t at = 3 + 2 * first;
  const int64_t period = axes[first].period();
  const Dim rounds = axes[first].taps / period;
  const Dim longer = axes[first].taps % period;
  const auto rest = [&](const Tensor& some) { return phases_of(x, some, axes, groups, first + 1); };
  if (longer == Dim(0)) return rest(reshape_axis(weights, at, 1, {rounds, period}));
  const Tensor table =
      reshape_axis(extended(weights, at, (rounds + 1) * period), at, 1, {rounds + 1, period});
  return ops::concat({rest(slice(table, at + 1, 0, longer)),
                      rest(slice(slice(table, at, 0, rounds), at + 1, longer, period - longer))},
                     std::ssize(axes) + 2 + first);
}

/// The output along axis `at`, where `phases` has the phases of each q in turn.
Tensor in_place(const Tensor& phases, int64_t at, const Axis& axis) {
  if (axis.dilation == 1 || axis.stride == 1) return slice(phases, at, axis.start, axis.length);
  ir::Builder& builder = phases.builder();
  std::vector<ops::Scalar> phase_by_residue(axis.period());
  for (int64_t phase = 0; phase < axis.period(); ++phase)
    phase_by_residue[phase * axis.spacing() % axis.period()] = phase;
  const auto number = [](int64_t value) { return static_cast<double>(value); };
  const Tensor position = ops::iota(builder, axis.length) + ops::from_dim(builder, axis.start);
  const Tensor phase = take(ops::constant(builder, DType::I64, {axis.period()}, phase_by_residue),
                            0, floor_mod(position, number(axis.stride)) / number(axis.gap()));
  const Tensor offset = position - phase * number(axis.dilation);
  const Tensor is_reached = (offset >= 0) & equal(floor_mod(position, number(axis.gap())), 0);
  const Tensor source = max(offset, 0) / number(axis.stride) * number(axis.period()) + phase;
  Shape along(phases.rank() - at, 1);
  along.front() = axis.length;
  return where(reshape(is_reached, along), take(phases, at, source), like(phases, 0));
}

}  // namespace

Tensor convolve_transposed(const Node& node, const Tensor& x, const Tensor& weights) {
  const int64_t count = x.rank() - 2;
  const int64_t groups = group_count(node);
  const Axes strides = positive_list(node, "strides", count);
  const Axes dilations = positive_list(node, "dilations", count);
  const Shape taps = taps_of(node, weights);
  const Crop crop = read_crop(node, part(x.shape(), 2, x.rank()), taps, strides, dilations);
  node.builder().require(
      eq(weights.dim(0) % groups, 0),
      message(weights.dim(0), " input channels do not make ", Dim(groups), " groups"));

  const Shape image = part(x.shape(), 2, x.rank());
  const ops::Window window{strides, dilations, crop.starts, image};
  // A layer that only its taps make much larger is there to grow a few pixels, as a generator
  // starts from. Its windows would hold mostly padding, so each pixel is multiplied by each tap
  // instead.
  constexpr int64_t kLeastGrowth = 3;
  bool grows = groups == 1 && count > 1 && can_overlay(taps, window) && !is_half(x.dtype());
  for (int64_t i = 0; i < count; ++i)
    grows = grows && prove(ge(crop.lengths[i], image[i] + kLeastGrowth));
  if (grows) {
    const Dim outputs = weights.dim(1);
    const Tensor products = matmul(
        channels_last(x),
        reshape(move_axis(weights, 1, count + 1), {weights.dim(0), product(taps) * outputs}));
    const auto plane_of = [&](const Shape& tap) {
      return slice(products, count + 1, ops::flatten(tap, taps) * outputs, outputs);
    };
    return overlaid(plane_of, 1, taps, window, crop.lengths);
  }

  std::vector<Axis> axes;
  Axes interleaved = {0};
  Shape merged = {x.dim(0)};
  for (int64_t i = 0; i < count; ++i) {
    axes.push_back({strides[i], dilations[i], weights.dim(2 + i), crop.starts[i], crop.lengths[i]});
    interleaved.insert(interleaved.end(), {1 + i, count + 2 + i});
    merged.push_back(axes[i].strides() * axes[i].period());
  }
  interleaved.insert(interleaved.end(), {count + 1, 2 * count + 2});
  merged.push_back(groups * weights.dim(1));
  const Tensor grouped = reshape_axis(weights, 0, 1, {groups, weights.dim(0) / groups});
  Tensor y =
      reshape(transpose(phases_of(channels_last(x), grouped, axes, groups), interleaved), merged);
  for (int64_t i = 0; i < count; ++i) y = in_place(y, 1 + i, axes[i]);
  return y;
}

}  // namespace supple::importer
