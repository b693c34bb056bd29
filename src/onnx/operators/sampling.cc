// Operators that sample images at positions that a tensor holds. They gather channels-last, so that
// all channels of a pixel share its indices and weights.

#include <limits>

#include "nn/interpolate.h"
#include "onnx/operators/common.h"

namespace supple::importer {
namespace {

/// `index` mirrored into an axis of `length`: about its end pixels' centres, or their outer edges.
Tensor reflect_index(const Tensor& index, const Dim& length, bool about_centres) {
  const Dim period = max(2 * (about_centres ? length - 1 : length), 1);
  const Tensor phase = floor_mod(index, number(index, period));
  return min(phase, number(index, about_centres ? period : period - 1) - phase);
}

/// The taps along an axis of `length`, for a `coordinate` that runs from -1 to 1 over it.
nn::Taps grid_taps(const Node& node, const std::string& mode, const Tensor& coordinate,
                   const Dim& length) {
  const std::string padding = node.option("padding_mode", {"zeros", "border", "reflection"});
  const bool aligns = node.flag("align_corners");
  const Tensor position = aligns ? (coordinate + 1) / 2 * number(coordinate, length - 1)
                                 : ((coordinate + 1) * number(coordinate, length) - 1) / 2;
  nn::Taps taps;
  if (mode == "nearest") {
    taps = {{nn::to_index(round(position))}};
  } else {
    taps = mode.ends_with("linear") ? nn::linear_taps(position) : nn::cubic_taps(position, -0.75);
  }
  for (nn::Tap& tap : taps) {
    const Tensor index = std::get<Tensor>(tap.index);
    const Tensor inside = padding == "reflection" ? reflect_index(index, length, aligns)
                                                  : nn::clamp_index(index, length);
    tap.index = inside;
    if (padding == "zeros") tap.counts = equal(index, inside);
  }
  return taps;
}

Results import_grid_sample(const Node& node) {
  const Tensor given = node.input_of_rank_at_least(0, 3);
  const int64_t count = given.rank() - 2;
  const Shape output = part(node.input(1, given.rank()).shape(), 1, count + 1);
  const Tensor grid = widened_float(
      with_shape(node.input(1), joined({{given.dim(0)}, output, {count}}), "the grid"));
  const std::string mode =
      node.option("mode", {"linear", "nearest", "cubic", "bilinear", "bicubic"});
  const bool only_moves = mode == "nearest";
  const Tensor x = channels_last(
      only_moves ? given : cast(given, given.dtype() == DType::F64 ? DType::F64 : DType::F32));

  // The grid lists the innermost axis first.
  std::vector<nn::Taps> axes = {{{int64_t{0}}}};
  for (int64_t axis = 0; axis < count; ++axis) {
    const Tensor coordinate = slice(grid, count + 1, count - 1 - axis, 1);
    axes.push_back(grid_taps(node, mode, only_moves ? coordinate : cast(coordinate, x.dtype()),
                             x.dim(1 + axis)));
  }
  axes.push_back({{count + 1}});
  const Tensor y = nn::interpolate(x, axes, joined({{given.dim(0)}, output, {given.dim(1)}}));
  return channels_first(cast(y, given.dtype()));
}

/// RoiAlign's samples are [region, row, column, sample's row, sample's column, channel].
constexpr int64_t kSampleRank = 6;

/// How the regions are sampled along the rows or the columns.
struct RegionAxis {
  Dim bins;
  Dim most_samples;  ///< In a bin of any region.
  Tensor samples;    ///< In a bin of each region.
  Tensor is_sample;  ///< False for the positions that only other regions use.
  nn::Taps taps;
};

/// `axis` is 0 for the rows and 1 for the columns, of which the image has `length`.
RegionAxis sample_regions(const Node& node, const Tensor& regions, int64_t axis,
                          const Dim& length) {
  ir::Builder& builder = node.builder();
  const int64_t bins = node.integer(axis == 0 ? "output_height" : "output_width", 1);
  if (bins < 1) throw Error("the output's height and width must be positive");
  const bool is_centred =
      node.opset() >= 16 && node.option("coordinate_transformation_mode",
                                        {"half_pixel", "output_half_pixel"}) == "half_pixel";
  const auto corner = [&](int64_t column) {
    const Tensor given = unsqueeze(slice(regions, 1, column, 1), axis_range(2, kSampleRank));
    return given * node.real("spatial_scale", 1) - (is_centred ? 0.5 : 0);
  };
  const Tensor start = corner(1 - axis);
  const Tensor size = corner(3 - axis) - start;
  const Tensor bin_size = (is_centred ? size : max(size, 1)) / static_cast<double>(bins);

  const int64_t ratio = node.integer("sampling_ratio", 0);
  const Tensor samples = ratio > 0 ? number(size, ratio) : max(ceil(bin_size), 0);
  Dim most = ratio;
  if (ratio <= 0) {
    const Tensor largest = reduce(BinaryOp::Max, cast(samples, DType::I64), {0});
    most = extent(builder, max(read_values(largest).front(), 1), message("a region is enormous"));
  }
  const Tensor bin = cast(ops::iota(builder, bins, 1 + axis, kSampleRank), size.dtype());
  const Tensor sample = cast(ops::iota(builder, most, 3 + axis, kSampleRank), size.dtype());
  const Tensor position = start + bin * bin_size + (sample + 0.5) * bin_size / samples;

  const Tensor is_sample = sample < samples;
  Tensor counts = (position >= -1) & (position <= number(position, length));
  if (ratio <= 0) counts = counts & is_sample;
  nn::Taps taps = nn::linear_taps(clamp(position, 0, number(position, length - 1)));
  for (nn::Tap& tap : taps) tap.counts = counts;
  return {bins, most, samples, is_sample, taps};
}

Results import_roi_align(const Node& node) {
  const Tensor given = node.input(0, 4);
  const Tensor x = channels_last(widened_float(given));
  const Dim count = node.input(2, 1).dim(0);
  const Tensor regions = cast(with_shape(node.input(1), {count, 4}, "the regions"), x.dtype());
  // A negative index does not count from the end here, so it is moved out of range.
  const Tensor listed = unsqueeze(node.input(2), axis_range(1, kSampleRank));
  const Tensor images = where(listed < 0, listed - number(listed, x.dim(0)), listed);
  const RegionAxis rows = sample_regions(node, regions, 0, x.dim(1));
  const RegionAxis columns = sample_regions(node, regions, 1, x.dim(2));

  // ONNX's "max" takes the largest of the four weighted corners, not of their sum.
  const BinaryOp op = node.option("mode", {"avg", "max"}) == "avg" ? BinaryOp::Add : BinaryOp::Max;
  const Tensor samples = nn::interpolate(
      x, {{{images}}, rows.taps, columns.taps, {{kSampleRank - 1}}},
      {count, rows.bins, columns.bins, rows.most_samples, columns.most_samples, x.dim(3)}, op);
  const Tensor in_bin = rows.samples * columns.samples;
  const auto pooled = [&] {
    const Tensor is_sample = rows.is_sample & columns.is_sample;
    if (op == BinaryOp::Add) {
      const bool has_all = node.integer("sampling_ratio", 0) > 0;
      return sum(has_all ? samples : where(is_sample, samples, like(x, 0)), {3, 4}) /
             max(in_bin, 1);
    }
    const Tensor lowest = like(x, -std::numeric_limits<double>::infinity());
    const Tensor own = where(is_sample, samples, lowest);
    return where(in_bin > 0, reduce(op, own, {3, 4}), like(x, 0));
  };
  return channels_first(cast(squeeze(pooled(), {3, 4}), given.dtype()));
}

/// ONNX's own function body squeezes away a batch of one.
Results import_affine_grid(const Node& node) {
  const Tensor given = node.input(0, 3);
  const Shape size = node.dims(1);
  const int64_t count = std::ssize(size) - 2;
  if (count != 2 && count != 3)
    throw Error(str("size must have 4 or 5 entries, not ", size.size()));
  const Tensor theta = widened_float(with_shape(given, {size[0], count, count + 1}, "theta"));
  const auto column = [&](int64_t i) {
    return reshape(slice(theta, 2, i, 1), joined({{theta.dim(0)}, Shape(count, 1), {count}}));
  };
  const bool aligns = node.flag("align_corners");
  Tensor grid = column(count);
  for (int64_t axis = 0; axis < count; ++axis) {
    const Dim length =
        extent(node.builder(), size[2 + axis], message(size, " is not a valid size"));
    const Tensor twice =
        2 * cast(ops::iota(node.builder(), length, 1 + axis, count + 2), theta.dtype());
    // With aligned corners, a lone pixel lies at 1, as in ONNX Runtime.
    const Tensor place =
        aligns ? 1 - (number(theta, 2 * length - 2) - twice) / number(theta, max(length - 1, 1))
               : (twice + 1) / number(theta, length) - 1;
    grid = grid + place * column(count - 1 - axis);
  }
  return cast(grid, given.dtype());
}

}  // namespace

Table sampling_operators() {
  return {
      {"AffineGrid", import_affine_grid},
      {"GridSample", import_grid_sample},
      {"RoiAlign", import_roi_align},
  };
}

}  // namespace supple::importer
