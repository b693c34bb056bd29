// Operators that combine the elements along axes.

#include <algorithm>
#include <limits>

#include "onnx/operators/common.h"

namespace supple::importer {
namespace {

/// Keeps the axes that it reduces.
using Formula = Tensor (*)(const Tensor& x, const Axes& axes);

/// `given` without constants that repeat an axis, which is reduced only once.
Shape distinct_axes(const Shape& given, int64_t rank) {
  Shape axes;
  for (const Dim& axis : given) {
    const std::optional<int64_t> known = axis.constant();
    const Dim counted = known ? normalize_axis(*known, rank) : axis;
    if (std::ranges::find(axes, counted) == axes.end()) axes.push_back(counted);
  }
  return axes;
}

/// Reduces the axes where the run-time `mask` is 1. Each axis is split in two, [length, 1] if it
/// stays and [1, length] if not, and the second of each pair is reduced.
Tensor reduce_where(Formula formula, const Tensor& x, const Shape& mask) {
  Shape split;
  Shape kept;
  Axes axes;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    kept.push_back(select(mask[axis], 1, x.dim(axis)));
    split.insert(split.end(), {kept.back(), select(mask[axis], x.dim(axis), 1)});
    axes.push_back(2 * axis + 1);
  }
  return reshape(formula(reshape(x, split), axes), kept);
}

/// The axes are an input from version `since` on.
Importer reduction(Formula formula, int since = 18) {
  return [formula, since](const Node& node) {
    const Tensor given = node.input(0);
    const Tensor x = widened(given);
    Shape listed = attribute_or_input(node, "axes", 1, since).value_or(Shape{});
    if (!node.flag("noop_with_empty_axes") && listed.empty()) {
      for (int64_t axis = 0; axis < x.rank(); ++axis) listed.emplace_back(axis);
    }
    listed = distinct_axes(listed, x.rank());
    if (std::ssize(listed) > x.rank())
      throw Error(str("cannot reduce ", listed, " of ", x.shape()));
    const AxisSet axes(node.builder(), listed, x.rank());
    const std::optional<Axes> known = axes.constant();
    Tensor result =
        narrowed(known ? formula(x, *known) : reduce_where(formula, x, axes.mask()), given.dtype());
    if (node.flag("keepdims", true)) return result;
    return reshape(result, without(x.shape(), axes.mask(), std::ssize(listed)));
  };
}

template <BinaryOp op>
Tensor by(const Tensor& x, const Axes& axes) {
  return reduce(op, x, axes);
}

Tensor real(const Tensor& x) { return is_float(x.dtype()) ? x : cast(x, DType::F64); }

Tensor l1(const Tensor& x, const Axes& axes) { return sum(abs(x), axes); }

Tensor sum_square(const Tensor& x, const Axes& axes) { return sum(x * x, axes); }

Tensor l2(const Tensor& x, const Axes& axes) { return sqrt(sum_square(real(x), axes)); }

Tensor log_sum(const Tensor& x, const Axes& axes) { return log(sum(real(x), axes)); }

Tensor log_sum_exp(const Tensor& given, const Axes& axes) {
  const Tensor x = real(given);
  const Tensor peak = reduce(BinaryOp::Max, x, axes);
  const Tensor shift = where(abs(peak) < std::numeric_limits<double>::infinity(), peak, like(x, 0));
  return log(sum(exp(x - shift), axes)) + shift;
}

/// The first or last position along `axis` of the extreme that `op` finds. NaN is the extreme.
Tensor extreme_position(BinaryOp op, const Tensor& x, int64_t axis, bool last) {
  Tensor is_extreme = equal(x, reduce(op, x, {axis}));
  if (is_float(x.dtype())) is_extreme = is_extreme | !equal(x, x);
  const Tensor position = ops::iota(x.builder(), x.dim(axis), axis, x.rank());
  const Tensor never = number(position, last ? -1 : shape::kMaxExtent);
  return reduce(last ? BinaryOp::Max : BinaryOp::Min, where(is_extreme, position, never), {axis});
}

Importer arg_extreme(BinaryOp op) {
  return [op](const Node& node) {
    const Tensor x = widened(node.input(0));
    const int64_t axis = node.axis("axis", x.rank(), 0);
    const Tensor result = extreme_position(op, x, axis, node.flag("select_last_index"));
    node.builder().require(either(gt(x.dim(axis), 0), eq(result.size(), 0)),
                           message("axis ", Dim(axis), " of ", x.shape(), " is empty"));
    return node.flag("keepdims", true) ? result : squeeze(result, {axis});
  };
}

Results import_hardmax(const Node& node) {
  const Tensor given = node.input(0);
  const Shape shape = given.shape();
  const bool flattens = node.opset() < 13;
  const int64_t axis = node.axis("axis", given.rank(), flattens ? 1 : -1);
  const Shape rows = joined({part(shape, 0, axis), {product(part(shape, axis, given.rank()))}});
  const Tensor x = widened(flattens ? reshape(given, rows) : given);
  const Tensor position = ops::iota(node.builder(), x.dim(axis), axis, x.rank());
  const Tensor is_first = equal(position, extreme_position(BinaryOp::Max, x, axis, false));
  return reshape(cast(is_first, given.dtype()), shape);
}

Importer cumulative(BinaryOp op, double identity) {
  return [op, identity](const Node& node) {
    const DType type = node.input(0).dtype();
    Tensor x = widened(node.input_of_rank_at_least(0, 1));
    const Dim given = bounded(node.dim(1));
    node.builder().require(both(ge(given, -x.rank()), lt(given, x.rank())),
                           message("axis ", given, " is out of range for ", x.shape()));
    const int64_t axis = node.choose("the axis", given % x.rank(), 0, x.rank() - 1);
    if (node.flag("reverse")) x = flipped(x, axis);
    if (node.flag("exclusive")) {
      Shape before(x.rank(), 0);
      Shape after(x.rank(), 0);
      before[axis] = 1;
      after[axis] = -1;
      x = pad(x, before, after, like(x, identity));
    }
    x = cumulate(op, x, axis);
    return narrowed(node.flag("reverse") ? flipped(x, axis) : x, type);
  };
}

}  // namespace

Table reduction_operators() {
  return {
      {"ArgMax", arg_extreme(BinaryOp::Max)},
      {"ArgMin", arg_extreme(BinaryOp::Min)},
      {"CumProd", cumulative(BinaryOp::Mul, 1)},
      {"CumSum", cumulative(BinaryOp::Add, 0)},
      {"Hardmax", import_hardmax},
      {"ReduceL1", reduction(l1)},
      {"ReduceL2", reduction(l2)},
      {"ReduceLogSum", reduction(log_sum)},
      {"ReduceLogSumExp", reduction(log_sum_exp)},
      {"ReduceMax", reduction(by<BinaryOp::Max>)},
      {"ReduceMean", reduction(ops::mean)},
      {"ReduceMin", reduction(by<BinaryOp::Min>)},
      {"ReduceProd", reduction(by<BinaryOp::Mul>)},
      {"ReduceSum", reduction(by<BinaryOp::Add>, 13)},
      {"ReduceSumSquare", reduction(sum_square)},
  };
}

}  // namespace supple::importer
