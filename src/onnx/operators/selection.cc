// Operators that sort, or pick elements by their values.

#include <limits>

#include "onnx/operators/common.h"

namespace supple::importer {
namespace {

Results import_top_k(const Node& node) {
  const Tensor x = node.input(0);
  const int64_t axis = node.axis("axis", x.rank(), -1);
  const int64_t last = x.rank() - 1;
  const Dim k = node.opset() < 10 ? node.integer("k") : node.dim(1);
  const Tensor indices = move_axis(
      top_k(move_axis(x, axis, last), bounded(k), node.flag("largest", true)), last, axis);
  std::vector<ops::Subscript> subscripts;
  for (int64_t i = 0; i < x.rank(); ++i) subscripts.emplace_back(i);
  subscripts[axis] = indices;
  return {gather(x, subscripts, indices.shape()), indices};
}

Results import_non_zero(const Node& node) {
  const Tensor x = node.input(0);
  const Tensor offsets = unsqueeze(
      nonzero(flattened(x.dtype() == DType::String ? !equal(x, 0) : cast(x, DType::Bool))), {0});
  if (x.rank() == 0) return slice(offsets, 0, 0, 0);
  std::vector<Tensor> coordinates(x.rank(), offsets);
  for (int64_t axis = x.rank() - 1; axis > 0; --axis) {
    const Tensor length = number(offsets, max(x.dim(axis), 1));
    coordinates[axis] = binary(BinaryOp::Rem, coordinates[0], length);
    coordinates[0] = coordinates[0] / length;
  }
  return concat(coordinates, 0);
}

Results import_compress(const Node& node) {
  const Tensor x = node.has("axis") ? node.input(0) : flattened(node.input(0));
  const int64_t axis = node.axis("axis", x.rank(), 0);
  const Tensor keep = node.input(1, 1);
  return take(x, axis, nonzero(slice(keep, 0, 0, min(keep.dim(0), x.dim(axis)))));
}

/// The permutation that undoes `order`, applied to `values`.
Tensor unsort(const Tensor& values, const Tensor& order) {
  return scatter(ops::full(values.builder(), values.dtype(), values.shape(), int64_t{0}), {order},
                 values);
}

/// Sorts the slices, and starts a group wherever one differs from the one before.
Results import_unique(const Node& node) {
  ir::Builder& builder = node.builder();
  const Tensor x = node.has("axis") ? node.input(0) : flattened(node.input(0));
  const int64_t axis = node.axis("axis", x.rank(), 0);
  const Tensor slices = move_axis(x, axis, 0);
  const Dim n = x.dim(axis);
  const Tensor rows = reshape(slices, {n, product(part(slices.shape(), 1, x.rank()))});
  const Tensor order = sort_rows(rows);
  const Tensor position = ops::iota(builder, n);
  const Tensor sorted = take(rows, 0, order);
  const Tensor previous = take(sorted, 0, max(position - 1, 0));
  const Tensor differs = squeeze(reduce(BinaryOp::Or, !equal(sorted, previous), {1}), {1});
  const Tensor starts_group = differs | equal(position, 0);

  // The sort is stable, so each group starts with its first occurrence.
  Tensor first = take(order, 0, nonzero(starts_group));
  Tensor group = cumulate(BinaryOp::Add, cast(starts_group, DType::I64), 0) - 1;
  const Dim groups = first.dim(0);
  if (!node.flag("sorted", true)) {
    const Tensor by_occurrence = sort_rows(unsqueeze(first, {1}));
    first = take(first, 0, by_occurrence);
    group = take(unsort(ops::iota(builder, groups), by_occurrence), 0, group);
  }
  const Tensor counts = scatter(ops::full(builder, DType::I64, {groups}, int64_t{0}), {group},
                                ops::full(builder, DType::I64, {n}, int64_t{1}), BinaryOp::Add);
  return {take(x, axis, first), first, unsort(group, order), counts};
}

Results import_non_max_suppression(const Node& node) {
  Tensor boxes = cast(node.input(0, 3), DType::F32);
  const Tensor scores = cast(node.input(1, 3), DType::F32);
  const auto is_given = [&](int index) {
    return node.has_input(index) && node.input(index).size() != 0;
  };
  Dim limit = is_given(2) ? bounded(node.dim(2)) : 0;
  const Tensor overlap = is_given(3) ? node.scalar(3) : like(boxes, 0);
  const Tensor least =
      is_given(4) ? node.scalar(4) : like(boxes, std::numeric_limits<double>::quiet_NaN());
  if (node.flag("center_point_box")) {
    boxes = with_shape(boxes, {boxes.dim(0), boxes.dim(1), 4}, "the boxes");
    const Tensor center = slice(boxes, 2, 0, 2);
    const Tensor half = slice(boxes, 2, 2, 2) / 2;
    boxes = ops::concat({center - half, center + half}, 2);
  }
  // The result has room for `limit` boxes of each class, of which few pass a threshold.
  constexpr int64_t kModestLimit = 256;
  if (is_given(4) && !prove(le(min(limit, scores.dim(2)), kModestLimit))) {
    const Tensor passing = sum(cast(!(scores <= least), DType::I32), {2});
    limit = min(limit, read_values(reduce(BinaryOp::Max, passing, {0, 1})).front());
  }
  return non_max_suppression(boxes, scores, max(limit, 0), overlap, least);
}

}  // namespace

Table selection_operators() {
  return {
      {"Compress", import_compress}, {"NonMaxSuppression", import_non_max_suppression},
      {"NonZero", import_non_zero},  {"TopK", import_top_k},
      {"Unique", import_unique},
  };
}

}  // namespace supple::importer
