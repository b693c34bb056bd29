// Operators that cut axes or extend them.

#include <limits>

#include "nn/strided_slice.h"
#include "onnx/operators/common.h"
#include "ops/definition.h"

namespace supple::importer {
namespace {

Results import_slice(const Node& node) {
  ir::Builder& builder = node.builder();
  const Tensor x = node.input(0);
  // DynamicSlice took its lists as inputs before Slice did.
  const int since = node.has_input(1) ? 1 : 10;
  const std::optional<Shape> given_starts = attribute_or_input(node, "starts", 1, since);
  if (!given_starts) throw Error("it has no starts");
  const int64_t count = std::ssize(*given_starts);
  const auto list = [&](const char* name, int index, const std::vector<int64_t>& fallback) {
    if (node.opset() >= since && node.has_input(index)) return node.dims(index, count);
    const std::vector<int64_t> values = node.integers(name, fallback);
    return Shape(values.begin(), values.end());
  };
  if (!node.has("ends") && !node.has_input(2)) throw Error("it has no ends");
  const AxisSet axes(builder, list("axes", 3, axis_range(0, count)), x.rank());
  const Shape whole(x.rank(), std::numeric_limits<int64_t>::max());
  const Shape ends = axes.spread(list("ends", 2, Axes(count)), whole);
  return nn::strided_slice(x, axes.spread(*given_starts, Shape(x.rank(), 0)), ends,
                           axes.spread(list("steps", 4, Axes(count, 1)), Shape(x.rank(), 1)));
}

/// The lengths of the parts of an axis of `length`.
Shape split_lengths(const Node& node, const Dim& length) {
  ir::Builder& builder = node.builder();
  const int64_t count = node.output_count();
  if (count == 0) return {};
  Shape lengths;
  if (node.opset() >= 13 && node.has_input(1) && node.input(1).size() != 0) {
    lengths = node.dims(1, count);
  } else if (node.has("split") && !node.integers("split").empty()) {
    for (const int64_t each : node.integers("split", Axes(count))) lengths.emplace_back(each);
  } else if (node.has("num_outputs")) {
    if (node.integer("num_outputs") != count) {
      throw Error(str("num_outputs is ", node.integer("num_outputs"), ", but it has ", count));
    }
    const Dim most = ceil_div(length, count);
    for (int64_t i = 0; i < count; ++i) lengths.push_back(clamp(length - i * most, 0, most));
    return lengths;
  } else {
    lengths.assign(count, length / count);
  }
  const ir::Message otherwise = message("cannot split an axis of ", length, " into ", lengths);
  Dim total = 0;
  for (Dim& each : lengths) {
    each = extent(builder, each, otherwise);
    total = total + each;
  }
  builder.require(eq(total, length), otherwise);
  return lengths;
}

Results import_split(const Node& node) {
  const Tensor x = node.input(0);
  const int64_t axis = node.axis("axis", x.rank(), 0);
  std::vector<Tensor> parts;
  Dim start = 0;
  for (const Dim& length : split_lengths(node, x.dim(axis))) {
    parts.push_back(slice(x, axis, start, length));
    start = start + length;
  }
  return parts;
}

/// Pads with elements of `x`. Negative amounts crop it first.
Tensor pad_from_inside(const std::string& mode, const Tensor& x, const Shape& before,
                       const Shape& after) {
  ir::Builder& builder = x.builder();
  const ir::Message otherwise = message("cannot pad ", x.shape(), " by ", before, " and ", after);
  Shape starts;
  Shape kept;
  ops::ExtendAttributes extended{.mode = mode};
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    starts.push_back(max(-before[axis], 0));
    kept.push_back(extent(builder, x.dim(axis) - starts.back() + min(after[axis], 0), otherwise));
    extended.before.push_back(max(before[axis], 0));
    extended.shape.push_back(extent(builder, before[axis] + x.dim(axis) + after[axis], otherwise));
    builder.require(either(gt(kept.back(), 0), eq(extended.shape.back(), 0)), otherwise);
  }
  return ops::make(ops::kExtend, {slice(x, starts, Shape(x.rank(), 1), kept)}, extended);
}

Results import_pad(const Node& node) {
  const Tensor x = node.input(0);
  const Axes all = axis_range(0, x.rank());
  const Shape listed = node.has_input(3) ? node.dims(3) : Shape(all.begin(), all.end());
  const int64_t count = std::ssize(listed);
  Shape pads;
  if (node.opset() >= 11 || node.has_input(1)) {
    pads = node.dims(1, 2 * count);
  } else {
    for (const int64_t each : node.integers("pads", Axes(2 * count))) pads.emplace_back(each);
  }
  for (Dim& each : pads) each = bounded(each);
  const AxisSet axes(node.builder(), listed, x.rank());
  const Shape before = axes.spread(part(pads, 0, count), Shape(x.rank(), 0));
  const Shape after = axes.spread(part(pads, count, 2 * count), Shape(x.rank(), 0));

  const std::string mode = node.option("mode", {"constant", "reflect", "edge", "wrap"});
  if (mode != "constant") return pad_from_inside(mode, x, before, after);
  const bool has_value = node.has_input(2) && node.input(2).size() != 0;
  return pad(x, before, after, has_value ? node.scalar(2) : like(x, node.real("value", 0)));
}

}  // namespace

Table slicing_operators() {
  return {
      {"Pad", import_pad},
      {"Slice", import_slice},
      {"Split", import_split},
  };
}

}  // namespace supple::importer
