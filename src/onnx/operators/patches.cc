// Operators that put patches of an image back, or take them from computed places.

#include "nn/interpolate.h"
#include "onnx/operators/common.h"
#include "onnx/operators/window.h"
#include "ops/indexing.h"

namespace supple::importer {
namespace {

Results import_col2im(const Node& node) {
  ir::Builder& builder = node.builder();
  const Tensor given = node.input(0, 3);
  const Shape image = valid_shape(node, node.dims(1));
  const int64_t count = std::ssize(image);
  const Shape taps = valid_shape(node, node.dims(2, count));
  const PaddedWindow window = read_window(node, image, taps);
  const Dim channels = given.dim(1) / max(product(taps), 1);
  const Shape columns = {given.dim(0), channels * product(taps), product(window.output)};
  const Tensor patches = reshape(widened(with_shape(given, columns, "the input")),
                                 joined({{given.dim(0), channels}, taps, window.output}));

  Shape padded = {given.dim(0), channels};
  std::vector<ops::Subscript> subscripts = {int64_t{0}, int64_t{1}};
  for (int64_t axis = 0; axis < count; ++axis) {
    builder.require(ge(min(window.before[axis], window.after[axis]), 0),
                    message("the pads must not be negative"));
    padded.push_back(window.before[axis] + image[axis] + window.after[axis]);
    const Tensor tap = ops::iota(builder, taps[axis], 2 + axis, patches.rank());
    const Tensor step = ops::iota(builder, window.output[axis], 2 + count + axis, patches.rank());
    subscripts.emplace_back(step * number(step, window.strides[axis]) +
                            tap * number(tap, window.dilations[axis]));
  }
  if (can_overlay(taps, window) && given.dtype() != DType::Bool) {
    const Shape plane = joined({part(padded, 0, 2), Shape(count, 1), window.output});
    const auto plane_of = [&](const Shape& tap) {
      const Tensor own =
          slice(patches, joined({{0, 0}, tap, Shape(count, 0)}), Shape(plane.size(), 1), plane);
      return reshape(own, joined({part(padded, 0, 2), window.output}));
    };
    return cast(overlaid(plane_of, 2, taps, window, image), given.dtype());
  }
  const Tensor whole = scatter(broadcast_to(like(patches, 0), padded), subscripts, patches,
                               given.dtype() == DType::Bool ? BinaryOp::Or : BinaryOp::Add);
  return cast(slice(whole, joined({{0, 0}, window.before}), Shape(count + 2, 1),
                    joined({part(padded, 0, 2), image})),
              given.dtype());
}

/// The indices are MaxPool's, so they count positions in a tensor of the output's shape.
Results import_max_unpool(const Node& node) {
  const Tensor x = node.input_of_rank_at_least(0, 3);
  const Tensor indices = with_shape(node.input(1), x.shape(), "the indices");
  const int64_t count = x.rank() - 2;
  const Axes taps = positive_list(node, "kernel_shape", count);
  const Axes strides = positive_list(node, "strides", count);
  const Axes pads = small_list(node, "pads", Axes(2 * count, 0));
  Shape shape = x.shape();
  for (int64_t axis = 0; axis < count; ++axis) {
    shape[2 + axis] =
        (shape[2 + axis] - 1) * strides[axis] + taps[axis] - pads[axis] - pads[count + axis];
  }
  shape = valid_shape(node, node.has_input(2) ? node.dims(2, x.rank()) : shape);
  return reshape(scatter(broadcast_to(like(x, 0), {product(shape)}), {indices}, x), shape);
}

Dim group_size(const Node& node, const char* name, const Dim& channels) {
  const int64_t groups = node.integer(name, 1);
  node.builder().require(groups > 0 ? eq(channels % groups, 0) : 0,
                         message(channels, " channels do not make ", Dim(groups), " groups"));
  return channels / groups;
}

/// The im2col of a deformable convolution, which is what each tap reads:
/// [batch, output..., tap, group, channel].
Tensor deformed_patches(const Node& node, const Tensor& x, const Shape& taps,
                        const ops::Window& window) {
  ir::Builder& builder = node.builder();
  const int64_t count = std::ssize(taps);
  const int64_t groups = node.integer("offset_group", 1);
  const Dim channels = group_size(node, "offset_group", x.dim(1));
  const Shape image = part(x.shape(), 2, x.rank());
  // An input of [batch, group * tap * parts, output...], with `parts` in the place of the channel.
  const auto per_tap = [&](int index, const Dim& parts) {
    const Shape flat = joined({{x.dim(0), groups * product(taps) * parts}, window.output});
    const Tensor given = channels_last(with_shape(node.input(index), flat, str("input ", index)));
    const Shape split = joined({{x.dim(0)}, window.output, {groups, product(taps), parts}});
    return move_axis(reshape(widened(given), split), count + 1, count + 2);
  };
  const Tensor offsets = per_tap(2, count);
  const int64_t rank = offsets.rank();
  const Tensor tap = ops::iota(builder, product(taps), count + 1, rank);

  std::vector<nn::Taps> axes = {{{int64_t{0}}}};
  for (int64_t axis = 0; axis < count; ++axis) {
    const Tensor later = number(tap, product(part(taps, axis + 1, count)));
    const Tensor along = binary(BinaryOp::Rem, tap / later, number(tap, taps[axis]));
    const Tensor step = ops::iota(builder, window.output[axis], 1 + axis, rank);
    const Tensor base = step * number(tap, window.strides[axis]) -
                        number(tap, window.before[axis]) +
                        along * number(tap, window.dilations[axis]);
    axes.push_back(nn::linear_taps(cast(base, x.dtype()) + slice(offsets, rank - 1, axis, 1)));
    for (nn::Tap& neighbour : axes.back()) {
      const Tensor index = std::get<Tensor>(neighbour.index);
      const Tensor inside = nn::clamp_index(index, image[axis]);
      neighbour.index = inside;
      neighbour.counts = equal(index, inside);
    }
  }
  axes.push_back({{rank - 2}});
  axes.push_back({{rank - 1}});
  const Tensor patches =
      nn::interpolate(reshape(channels_last(x), joined({{x.dim(0)}, image, {groups, channels}})),
                      axes, joined({part(offsets.shape(), 0, rank - 1), {channels}}));
  return node.has_input(4) ? patches * per_tap(4, 1) : patches;
}

/// A GEMM for each group, of those patches by the weights.
Results import_deform_conv(const Node& node) {
  const Tensor given = node.input_of_rank_at_least(0, 3);
  const Tensor x = widened_float(given);
  const Shape taps = taps_of(node, node.input(1, x.rank()));
  const ops::Window window = read_window(node, part(x.shape(), 2, x.rank()), taps);
  const int64_t groups = node.integer("group", 1);
  const Dim inputs = group_size(node, "group", x.dim(1));
  const Dim outputs = group_size(node, "group", node.input(1).dim(0));
  const Tensor weights =
      widened(with_shape(node.input(1), joined({{groups * outputs, inputs}, taps}), "the weights"));

  const Dim area = product(taps);
  const Dim pixels = x.dim(0) * product(window.output);
  const Tensor rows = move_axis(
      reshape(deformed_patches(node, x, taps, window), {pixels, area, groups, inputs}), 2, 0);
  const Tensor columns = transpose(reshape(weights, {groups, outputs, inputs, area}), {0, 3, 2, 1});
  const Tensor products = matmul(reshape(rows, {groups, pixels, area * inputs}),
                                 reshape(columns, {groups, area * inputs, outputs}));
  Tensor y =
      reshape(move_axis(products, 0, 1), joined({{x.dim(0)}, window.output, {groups * outputs}}));
  if (node.has_input(3)) y = y + widened(with_shape(node.input(3), {groups * outputs}, "the bias"));
  return channels_first(cast(y, given.dtype()));
}

/// The candidates are [region, row, column, row in the bin, column in the bin, channel].
Results import_max_roi_pool(const Node& node) {
  constexpr int64_t kRank = 6;
  ir::Builder& builder = node.builder();
  const Tensor x = channels_last(node.input(0, 4));
  const Dim count = node.input(1, 2).dim(0);
  const Tensor regions = widened_float(with_shape(node.input(1), {count, 5}, "the regions"));
  const auto column = [&](int64_t index) {
    return unsqueeze(slice(regions, 1, index, 1), axis_range(2, kRank));
  };
  const auto corner = [&](int64_t index) {
    const Tensor position = column(index) * node.real("spatial_scale", 1);
    return where(position < 0, ceil(position - 0.5), floor(position + 0.5));
  };
  if (!node.has("pooled_shape")) throw Error("the attribute 'pooled_shape' is missing");
  const Axes bins = positive_list(node, "pooled_shape", 2);
  Shape shape = {count, bins[0], bins[1]};
  std::vector<ops::Subscript> subscripts = {cast(column(0), DType::I64)};
  Tensor is_filled = ops::from_dim(builder, 1, DType::Bool);
  for (int64_t axis = 0; axis < 2; ++axis) {
    const Tensor start = corner(2 - axis);
    const Tensor size = max(corner(4 - axis) - start + 1, 1) / number(start, bins[axis]);
    const Tensor bin = cast(ops::iota(builder, bins[axis], 1 + axis, kRank), start.dtype());
    const auto edge = [&](const Tensor& offset) {
      return nn::clamp_index(nn::to_index(start + offset), x.dim(1 + axis) + 1);
    };
    const Tensor first = edge(floor(bin * size));
    const Tensor end = edge(ceil((bin + 1) * size));
    const Dim longest = read_values(reduce(BinaryOp::Max, end - first, {0, 1, 2})).front();
    shape.push_back(clamp(longest, 1, shape::kMaxExtent));
    subscripts.emplace_back(
        max(min(first + ops::iota(builder, shape.back(), 3 + axis, kRank), end - 1), 0));
    is_filled = is_filled & (first < end);
  }
  shape.push_back(x.dim(3));
  subscripts.emplace_back(kRank - 1);
  const Tensor largest = reduce(BinaryOp::Max, gather(x, subscripts, shape), {3, 4});
  return channels_first(squeeze(where(is_filled, largest, like(x, 0)), {3, 4}));
}

}  // namespace

Table patch_operators() {
  return {
      {"Col2Im", import_col2im},
      {"DeformConv", import_deform_conv},
      {"MaxRoiPool", import_max_roi_pool},
      {"MaxUnpool", import_max_unpool},
  };
}

}  // namespace supple::importer
