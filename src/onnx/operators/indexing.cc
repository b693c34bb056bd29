// Operators that read or write at positions that a tensor holds.

#include "onnx/operators/common.h"
#include "onnx/ranks.h"

namespace supple::importer {
namespace {

using Subscripts = std::vector<ops::Subscript>;

Results import_gather(const Node& node) {
  const Tensor x = node.input(0);
  const int64_t axis = node.axis("axis", x.rank(), 0);
  if (!is_unranked(node.value(1))) return take(x, axis, node.input(1));
  // One kernel serves indices of all ranks.
  const Tensor y = take(x, axis, node.list(1));
  const Shape before = part(x.shape(), 0, axis);
  const Shape after = part(x.shape(), axis + 1, x.rank());
  return for_each_rank(node.builder(), node.value(1), "the indices", [&](const Tensor& indices) {
    return Values{reshape(y, joined({before, indices.shape(), after})).var()};
  });
}

/// `indices` along `axis`, and each element's own position along the other axes.
Subscripts along_axis(const Tensor& x, int64_t axis, const Tensor& indices) {
  Subscripts subscripts;
  for (int64_t i = 0; i < x.rank(); ++i) {
    if (i == axis) {
      subscripts.emplace_back(indices);
      continue;
    }
    x.builder().require(le(indices.dim(i), x.dim(i)),
                        message("indices of shape ", indices.shape(), " reach beyond ", x.shape()));
    subscripts.emplace_back(i);
  }
  return subscripts;
}

Results import_gather_elements(const Node& node) {
  const Tensor x = node.input(0);
  const Tensor indices = node.input(1, x.rank());
  return gather(x, along_axis(x, node.axis("axis", x.rank(), 0), indices), indices.shape());
}

/// What the tuples along the last axis of some indices select.
struct Selection {
  Subscripts subscripts;
  Shape shape;
};

/// The first `batch` axes of `x` and `indices` go together.
Selection select_by_tuples(const Node& node, const Tensor& x, const Tensor& indices,
                           int64_t batch) {
  const int64_t outer = indices.rank() - 1;
  if (batch < 0 || batch > outer || batch > x.rank()) throw Error(str("batch_dims is ", batch));
  const int64_t length =
      node.choose("the last dim of the indices", indices.dim(outer), 0, x.rank() - batch);
  const Shape tuples = part(indices.shape(), 0, outer);
  const Shape rest = part(x.shape(), batch + length, x.rank());

  Selection selection{{}, joined({tuples, rest})};
  for (int64_t axis = 0; axis < batch; ++axis) {
    node.builder().require(
        eq(x.dim(axis), tuples[axis]),
        message("the batch dims of ", x.shape(), " and ", indices.shape(), " differ"));
    selection.subscripts.emplace_back(axis);
  }
  for (int64_t i = 0; i < length; ++i) {
    selection.subscripts.emplace_back(
        reshape(slice(indices, outer, i, 1), joined({tuples, Shape(rest.size(), 1)})));
  }
  for (int64_t i = 0; i < std::ssize(rest); ++i) selection.subscripts.emplace_back(outer + i);
  return selection;
}

Results import_gather_nd(const Node& node) {
  const Tensor x = node.input(0);
  const Tensor indices = node.input_of_rank_at_least(1, 1);
  const Selection selection = select_by_tuples(node, x, indices, node.integer("batch_dims", 0));
  return gather(x, selection.subscripts, selection.shape);
}

/// The mean of each element of `x` and its updates. That of integers is rounded down.
Tensor scatter_mean(const Tensor& x, const Subscripts& subscripts, const Tensor& updates) {
  if (x.dtype() == DType::Bool) throw Error("it cannot take the mean of bools");
  if (updates.dtype() != x.dtype()) {
    throw Error(str("cannot combine ", x.dtype(), " with ", updates.dtype()));
  }
  const DType type =
      is_float(x.dtype()) ? DType::F64 : (x.dtype() == DType::U64 ? DType::U64 : DType::I64);
  const auto total = [&](const Tensor& first, const Tensor& others) {
    return scatter(first, subscripts, others, BinaryOp::Add);
  };
  const Tensor old = cast(x, type);
  const Tensor added = cast(updates, type);
  const Tensor one = like(old, 1);
  const Tensor count = total(broadcast_to(one, x.shape()), broadcast_to(one, updates.shape()));
  if (is_float(type)) return cast(total(old, added) / count, x.dtype());

  // The sum could overflow, so each term is divided first.
  const Tensor own_count = gather(count, subscripts, updates.shape());
  const Tensor whole = total(old / count, added / own_count);
  const Tensor rest =
      total(binary(BinaryOp::Rem, old, count), binary(BinaryOp::Rem, added, own_count));
  return cast(whole + (rest - floor_mod(rest, count)) / count, x.dtype());
}

/// `x` with `updates`, by the node's reduction.
Tensor updated(const Node& node, const Tensor& x, const Subscripts& subscripts,
               const Tensor& updates) {
  const std::string name = node.option("reduction", {"none", "add", "mul", "max", "min", "mean"});
  if (name == "mean") return scatter_mean(x, subscripts, updates);
  const auto combiner = [&]() -> std::optional<BinaryOp> {
    if (name == "none") return std::nullopt;
    if (x.dtype() == DType::Bool) {
      return name == "add" || name == "max" ? BinaryOp::Or : BinaryOp::And;
    }
    if (name == "add") return BinaryOp::Add;
    if (name == "mul") return BinaryOp::Mul;
    return name == "max" ? BinaryOp::Max : BinaryOp::Min;
  };
  return scatter(x, subscripts, updates, combiner());
}

Results import_scatter_elements(const Node& node) {
  const Tensor x = node.input(0);
  const Tensor indices = node.input(1, x.rank());
  const Tensor updates = with_shape(node.input(2), indices.shape(), "the updates");
  return updated(node, x, along_axis(x, node.axis("axis", x.rank(), 0), indices), updates);
}

Results import_scatter_nd(const Node& node) {
  const Tensor x = node.input(0);
  const Selection selection = select_by_tuples(node, x, node.input_of_rank_at_least(1, 1), 0);
  const Tensor updates = with_shape(node.input(2), selection.shape, "the updates");
  return updated(node, x, selection.subscripts, updates);
}

Results import_one_hot(const Node& node) {
  const Tensor given = cast(node.input(0), DType::I64);
  const Dim wanted = read_values(cast(node.scalar(1), DType::I64)).front();
  const Dim depth = extent(node.builder(), wanted, message("the depth is ", wanted));
  const Tensor values = with_shape(flattened(node.input(2)), {2}, "the values");
  const int64_t axis = node.axis("axis", given.rank() + 1, -1);
  const Tensor indices = unsqueeze(where(given < 0, given + number(given, depth), given), {axis});
  const Tensor is_hot = equal(indices, ops::iota(node.builder(), depth, axis, indices.rank()));
  return where(is_hot, slice(values, 0, 1, 1), slice(values, 0, 0, 1));
}

Results import_reverse_sequence(const Node& node) {
  const Tensor x = node.input_of_rank_at_least(0, 2);
  const int64_t time_axis = node.axis("time_axis", 2, 0);
  const int64_t batch_axis = node.axis("batch_axis", 2, 1);
  if (time_axis == batch_axis) throw Error("the time axis and the batch axis are the same");
  Shape by_batch(x.rank(), 1);
  by_batch[batch_axis] = x.dim(batch_axis);
  const Tensor lengths =
      reshape(with_shape(node.input(1), {x.dim(batch_axis)}, "sequence_lens"), by_batch);
  const Tensor time = ops::iota(node.builder(), x.dim(time_axis), time_axis, x.rank());
  Subscripts subscripts;
  for (int64_t axis = 0; axis < x.rank(); ++axis) subscripts.emplace_back(axis);
  subscripts[time_axis] = where(time < lengths, lengths - 1 - time, time);
  return gather(x, subscripts, x.shape());
}

}  // namespace

Table indexing_operators() {
  return {
      {"Gather", import_gather},
      {"GatherElements", import_gather_elements},
      {"GatherND", import_gather_nd},
      {"OneHot", import_one_hot},
      {"ReverseSequence", import_reverse_sequence},
      {"Scatter", import_scatter_elements},
      {"ScatterElements", import_scatter_elements},
      {"ScatterND", import_scatter_nd},
  };
}

}  // namespace supple::importer
