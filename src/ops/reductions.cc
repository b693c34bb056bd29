// Operators that combine the elements along axes.

#include <algorithm>

#include "kernel/free_symbols.h"
#include "ops/family.h"
#include "ops/procedures.h"
#include "ops/statistics.h"

namespace supple::ops {
namespace {

/// `term`, which gathers nothing where a mask hides its whole row.
Expr skipping_gathers(const Expr& term, const Dim& column) {
  const auto* choice = term.as<kernel::Select>();
  if (!choice || !choice->no.as<kernel::Const>() || !column.is_symbol() ||
      kernel::FreeSymbols().uses(choice->condition, column))
    return term;
  bool gathers = false;
  kernel::visit(choice->yes,
                [&](const Expr& expr) { gathers = gathers || expr.as<kernel::Bind>(); });
  return gathers ? select(choice->condition, choice->yes, choice->no) : term;
}

Definition define_reduce() {
  Definition op =
      define(kReduce, Fusion::Reduction, [](Types operands, const ReduceAttributes& given) {
        expect_operands(operands, 1);
        expect_combines(given.by, operands[0].dtype);
        const Axes& axes = given.axes;
        expect(std::ranges::adjacent_find(axes, std::greater_equal{}) == axes.end(),
               ir::message("the axes must be distinct and in rising order"));
        InferredShape inferred{operands[0]};
        if (given.dtype) {
          expect(is_float(operands[0].dtype) && given.dtype == DType::F64,
                 ir::message("the only other type that it combines in is f64, for floats"));
          inferred.result.dtype = DType::F64;
        }
        for (const int64_t axis : axes) {
          expect_axis(axis, operands[0].shape);
          inferred.result.shape[axis] = 1;
        }
        return inferred;
      });
  op.element = [](const Use& use, const Shape& index) {
    const ReduceAttributes given = kReduce.decode(use.attributes);
    const Axes& axes = given.axes;
    Shape source = index;
    const std::function<Expr(size_t)> from = [&](size_t i) {
      if (i == axes.size())
        return cast(skipping_gathers(use.read(0, source), index.back()),
                    compute_type(use.result.dtype));
      return kernel::reduce(given.by, use.shape(0)[axes[i]], [&](const Dim& position) {
        source[axes[i]] = position;
        return from(i + 1);
      });
    };
    return from(0);
  };
  return op;
}

Definition define_cumulate() {
  Definition op =
      define(kCumulate, Fusion::Opaque, [](Types operands, const CumulateAttributes& given) {
        expect_operands(operands, 1);
        expect_combines(given.by, operands[0].dtype);
        expect_axis(given.axis, operands[0].shape);
        return InferredShape{operands[0]};
      });
  op.procedure = [](const Use& use, kernel::Builder& builder, const kernel::Buffer& out) {
    Shape others = use.result.shape;
    others[kCumulate.decode(use.attributes).axis] = 1;
    builder.loops(others,
                  [&](const Shape& index) { write_cumulated_line(use, builder, out, index); });
  };
  return op;
}

Axes in_order(Axes axes) {
  std::ranges::sort(axes);
  axes.erase(std::unique(axes.begin(), axes.end()), axes.end());
  return axes;
}

/// A mean comes in two parts: the nearest number of the type, and the `rest` that this leaves.
Tensor less_rest(const Tensor& rough, const Tensor& rest) {
  return rough - where(equal(rest, rest), rest, like(rough, 0));  // An infinite mean leaves NaN.
}

/// Rounded toward zero, and exact even where the sum does not fit the type of `x`.
Tensor integer_mean(const Tensor& x, const Axes& axes) {
  const Tensor wide = cast(x, is_signed(x.dtype()) ? DType::I64 : DType::U64);
  const Tensor count = from_dim(x.builder(), shape::max(count_along(x, axes), 1), wide.dtype());
  if (size_of(x.dtype()) < 8) return cast(sum(wide, axes) / count, x.dtype());

  // Long division, in two digits of 32 bits.
  constexpr double kBase = 0x1p32;
  const Tensor high = sum(binary(BinaryOp::Shr, x, like(x, 32)), axes);
  const Tensor low = floor_mod(high, count) * kBase + sum(x & like(x, kBase - 1), axes);
  const Tensor floored = (high - floor_mod(high, count)) / count * kBase + low / count;
  return where((floored < 0) & (floor_mod(low, count) > 0), floored + 1, floored);
}

}  // namespace

void expect_combines(BinaryOp by, DType type) {
  const bool is_logical = by == BinaryOp::And || by == BinaryOp::Or;
  expect(type != DType::String && (is_logical ? !is_float(type) : type != DType::Bool),
         ir::message("it does not take ", type));
}

void write_cumulated_line(const Use& use, kernel::Builder& builder, const kernel::Buffer& out,
                          Shape index) {
  const auto [by, axis] = kCumulate.decode(use.attributes);
  const DType type = compute_type(use.result.dtype);
  // A float32 total stops growing once it is 2^24 times its terms.
  const DType carried = by == BinaryOp::Add && type == DType::F32 ? DType::F64 : type;
  const auto total = builder.declare("total", identity(by, carried));
  builder.loop("step", use.result.shape[axis], [&](const Dim& step) {
    index[axis] = step;
    builder.assign(total, binary(by, read(total), cast(use.read(0, index), carried)));
    store_element(builder, out, flatten(index, use.result.shape), cast(read(total), type));
  });
}

void define_reductions(Definitions& all) {
  all.insert(all.end(), {define_reduce(), define_cumulate()});
}

Tensor reduce(BinaryOp op, const Tensor& x, const Axes& axes) {
  if (x.dtype() == DType::Bool && op == BinaryOp::Max) op = BinaryOp::Or;
  if (x.dtype() == DType::Bool && op == BinaryOp::Min) op = BinaryOp::And;
  return make(kReduce, {x}, {op, in_order(axes)});
}

Dim count_along(const Tensor& x, const Axes& axes) {
  Dim count = 1;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (std::ranges::find(axes, axis) != axes.end()) count = count * x.dim(axis);
  }
  return count;
}

Tensor mean(const Tensor& x, const Axes& axes) {
  if (is_integer(x.dtype())) return integer_mean(x, axes);
  const Tensor total = sum(cast(x, compute_type(x.dtype())), axes);
  return cast(total / from_dim(x.builder(), count_along(x, axes), total.dtype()), x.dtype());
}

Tensor sum_in_float64(const Tensor& x, const Axes& axes) {
  return make(kReduce, {x}, {BinaryOp::Add, in_order(axes), DType::F64});
}

Tensor less_mean(const Tensor& x, const Tensor& exact) {
  const Tensor average = cast(exact, x.dtype());
  return less_rest(x - average, cast(exact - cast(average, DType::F64), x.dtype()));
}

Centered center(const Tensor& x, const Axes& axes) {
  if (x.dtype() == DType::F64) {
    const Tensor average = mean(x, axes);
    const Tensor rough = x - average;
    return {less_rest(rough, mean(rough, axes)), average};
  }
  const Tensor exact =
      sum_in_float64(x, axes) / from_dim(x.builder(), count_along(x, axes), DType::F64);
  return {less_mean(x, exact), cast(exact, x.dtype())};
}

Tensor cumulate(BinaryOp op, const Tensor& x, int64_t axis) {
  return make(kCumulate, {x}, {op, axis});
}

}  // namespace supple::ops
