// Pools. They run channels-last, between transposes that the layout pass cancels.

#include <limits>

#include "onnx/operators/common.h"
#include "onnx/operators/window.h"
#include "ops/indexing.h"

namespace supple::importer {
namespace {

struct Pool {
  Tensor x;  ///< Channels-last.
  Shape image;
  Shape taps;
  PaddedWindow window;

  Tensor combine(BinaryOp op, const Tensor& values) const { return pool(op, values, taps, window); }
};

Pool read_pool(const Node& node) {
  const Tensor x = node.input_of_rank_at_least(0, 3);
  if (!node.has("kernel_shape")) throw Error("the attribute 'kernel_shape' is missing");
  const Axes listed = positive_list(node, "kernel_shape", x.rank() - 2);
  const Shape image = part(x.shape(), 2, x.rank());
  const Shape taps(listed.begin(), listed.end());
  return {channels_last(x), image, taps, read_window(node, image, taps, Overhang::Pooled)};
}

/// The input position of each window's first tap along a spatial axis, in a tensor of `rank`.
Tensor first_taps(const Pool& pool, int64_t axis, int64_t rank) {
  const Tensor out = ops::iota(pool.x.builder(), pool.window.output[axis], 1 + axis, rank);
  return out * number(out, pool.window.strides[axis]) - number(out, pool.window.before[axis]);
}

/// How many taps of each window an average counts.
Tensor count_taps(const Pool& pool, bool includes_padding) {
  const PaddedWindow& window = pool.window;
  Dim whole = 1;
  std::optional<Tensor> varying;
  for (int64_t axis = 0; axis < std::ssize(pool.taps); ++axis) {
    const Dim low = includes_padding ? -window.before[axis] : 0;
    const Dim high = pool.image[axis] + (includes_padding ? window.after[axis] : 0);
    const int64_t dilation = window.dilations[axis];
    const Dim last_tap = (window.output[axis] - 1) * window.strides[axis] - window.before[axis] +
                         (pool.taps[axis] - 1) * dilation;
    if (prove(le(low, -window.before[axis])) &&
        prove(either(eq(window.output[axis], 0), lt(last_tap, high)))) {
      whole = whole * pool.taps[axis];
      continue;
    }
    const Tensor first = first_taps(pool, axis, pool.x.rank());
    const auto taps_before = [&](const Dim& bound) {
      Tensor distance = number(first, bound + dilation - 1) - first;
      if (dilation > 1) distance = distance / number(first, dilation);
      return clamp(distance, 0, number(first, pool.taps[axis]));
    };
    const Tensor count = taps_before(high) - taps_before(low);
    varying = varying ? *varying * count : count;
  }
  Tensor constant = ops::from_dim(pool.x.builder(), whole);
  if (!varying) return constant;
  return max(whole == 1 ? *varying : *varying * constant, 1);
}

Results import_average_pool(const Node& node) {
  const Pool pool = read_pool(node);
  const Tensor total = pool.combine(BinaryOp::Add, widened_float(pool.x));
  const bool includes_padding = node.flag("count_include_pad");
  // Before version 19, ONNX Runtime counts as padding what a window of a small image hangs over.
  const bool counts_all = includes_padding && node.opset() < 19 && !node.flag("ceil_mode");
  const Tensor count = counts_all ? number(total, product(pool.taps))
                                  : cast(count_taps(pool, includes_padding), total.dtype());
  return channels_first(cast(total / count, pool.x.dtype()));
}

/// Where in its channel's image each of `largest` is first found, counted in row-major order.
Tensor find_largest(const Pool& pool, const Tensor& largest) {
  // The candidates are [batch, output..., taps..., channel].
  const int64_t count = std::ssize(pool.taps);
  const int64_t rank = 2 * count + 2;
  std::vector<ops::Subscript> subscripts = {int64_t{0}};
  Tensor offset = ops::from_dim(largest.builder(), 0);
  Tensor is_inside = ops::from_dim(largest.builder(), 1, DType::Bool);
  for (int64_t axis = 0; axis < count; ++axis) {
    const Tensor tap = ops::iota(largest.builder(), pool.taps[axis], count + 1 + axis, rank);
    const Tensor at = first_taps(pool, axis, rank) + tap * number(tap, pool.window.dilations[axis]);
    const Tensor nearest = clamp(at, 0, number(at, pool.image[axis] - 1));
    subscripts.emplace_back(nearest);
    is_inside = is_inside & equal(at, nearest);
    offset = offset * number(at, pool.image[axis]) + at;
  }
  subscripts.emplace_back(rank - 1);
  const Tensor candidates =
      gather(pool.x, subscripts,
             joined({ops::leading(largest.shape()), pool.taps, {largest.shape().back()}}));
  const Axes tap_axes = axis_range(count + 1, rank - 1);
  const Tensor is_largest =
      equal(candidates, unsqueeze(largest, tap_axes)) | !equal(candidates, candidates);
  const Tensor found = where(is_inside & is_largest, offset, number(offset, shape::kMaxExtent));
  return squeeze(reduce(BinaryOp::Min, found, tap_axes), tap_axes);
}

Tensor to_column_major(Tensor offset, const Shape& image) {
  Tensor result = like(offset, 0);
  for (size_t axis = image.size(); axis-- > 0;) {
    const Tensor length = number(offset, max(image[axis], 1));
    result = result * length + binary(BinaryOp::Rem, offset, length);
    offset = offset / length;
  }
  return result;
}

Results import_max_pool(const Node& node) {
  const Pool pool = read_pool(node);
  const Tensor largest = pool.combine(BinaryOp::Max, pool.x);
  const bool is_column_major = node.flag("storage_order");
  if (!node.has_output(1)) return channels_first(largest);

  Tensor offset = find_largest(pool, largest);
  if (is_column_major) offset = to_column_major(offset, pool.image);
  const int64_t rank = largest.rank();
  const Dim channels = largest.dim(rank - 1);
  const Tensor plane =
      ops::iota(node.builder(), largest.dim(0), 0, rank) * number(offset, channels) +
      ops::iota(node.builder(), channels, rank - 1, rank);
  return {channels_first(largest),
          channels_first(plane * number(offset, product(pool.image)) + offset)};
}

/// ONNX Runtime's pool in which each row of a window ends at its first 0 in the mask. It never
/// masks the first pixel of an image that has several axes.
Results import_max_pool_with_mask(const Node& node) {
  ir::Builder& builder = node.builder();
  const Pool pool = read_pool(node);
  node.flag("storage_order");  // It orders indices, and this pool gives none.
  const int64_t along = std::ssize(pool.image);
  const Tensor mask = with_shape(node.input(1), joined({{1, 1}, pool.image}), "the mask");
  Tensor is_end = equal(channels_last(mask), 0);
  if (along > 1) is_end = is_end & (reshape(ops::iota(builder, mask.size()), is_end.shape()) > 0);
  const Tensor ends = cast(is_end, DType::I64);
  const Tensor ends_so_far = cumulate(BinaryOp::Add, ends, along);

  // The rows are [batch, other axes..., output, tap, channel]. A tap outside repeats one inside.
  const Tensor first = squeeze(first_taps(pool, along - 1, along + 2), axis_range(0, along));
  const auto at = [&](const Tensor& x, const Tensor& position) {
    return take(x, along, clamp(position, 0, number(position, pool.image.back() - 1)));
  };
  const Tensor taps = first + ops::iota(builder, pool.taps.back());
  const Tensor counts = equal(at(ends_so_far, taps), at(ends_so_far - ends, first));
  const Tensor lowest = like(pool.x, std::numeric_limits<float>::lowest());
  const Tensor rows = reduce(BinaryOp::Max, where(counts, at(pool.x, taps), lowest), {along + 1});
  Pool across = pool;
  across.taps.back() = 1;
  across.window.strides.back() = 1;
  across.window.before.back() = 0;
  return channels_first(across.combine(BinaryOp::Max, squeeze(rows, {along + 1})));
}

/// The p-norm of `given`, with `add_up` for the sum.
Tensor norm(const Node& node, const Tensor& given,
            const std::function<Tensor(const Tensor&)>& add_up) {
  const Tensor x = widened_float(given);
  const auto p = static_cast<double>(node.integer("p", 2));
  if (p == 1) return cast(add_up(abs(x)), given.dtype());
  if (p == 2) return cast(sqrt(add_up(x * x)), given.dtype());
  const Tensor total = add_up(binary(BinaryOp::Pow, abs(x), like(x, p)));
  return cast(binary(BinaryOp::Pow, total, like(x, 1 / p)), given.dtype());
}

Results import_lp_pool(const Node& node) {
  const Pool pool = read_pool(node);
  return channels_first(
      norm(node, pool.x, [&](const Tensor& x) { return pool.combine(BinaryOp::Add, x); }));
}

Importer global_pool(Tensor (*formula)(const Node&, const Tensor& x, const Axes& axes)) {
  return [formula](const Node& node) {
    const Tensor x = channels_last(node.input_of_rank_at_least(0, 2));
    return channels_first(formula(node, x, axis_range(1, x.rank() - 1)));
  };
}

Tensor global_average(const Node&, const Tensor& x, const Axes& axes) { return mean(x, axes); }

Tensor global_max(const Node&, const Tensor& x, const Axes& axes) {
  return reduce(BinaryOp::Max, x, axes);
}

Tensor global_norm(const Node& node, const Tensor& x, const Axes& axes) {
  return norm(node, x, [&](const Tensor& powers) { return sum(powers, axes); });
}

}  // namespace

Table pooling_operators() {
  return {
      {"AveragePool", import_average_pool},
      {"GlobalAveragePool", global_pool(global_average)},
      {"GlobalLpPool", global_pool(global_norm)},
      {"GlobalMaxPool", global_pool(global_max)},
      {"LpPool", import_lp_pool},
      {"MaxPool", import_max_pool},
      {"com.microsoft.MaxpoolWithMask", import_max_pool_with_mask},
  };
}

}  // namespace supple::importer
