// Operators that combine the elements along axes.

#include <algorithm>

#include "ops/family.h"
#include "ops/procedures.h"
#include "ops/statistics.h"

namespace supple::ops {
namespace {

Definition define_reduce() {
  Definition op{{"reduce"}, Fusion::Reduction};
  op.shape_function = [](Types operands, const Attributes& attributes) {
    expect_operands(operands, 1);
    combiner(attributes, operands[0].dtype);
    const Axes axes = attributes.integers("axes");
    expect(std::ranges::adjacent_find(axes, std::greater_equal{}) == axes.end(),
           ir::message("the axes must be distinct and in rising order"));
    InferredShape inferred{operands[0]};
    if (attributes.contains("dtype")) {
      expect(is_float(operands[0].dtype) && attributes.dtype("dtype") == DType::F64,
             ir::message("the only other type that it combines in is f64, for floats"));
      inferred.result.dtype = DType::F64;
    }
    for (const int64_t axis : axes) {
      expect_axis(axis, operands[0].shape);
      inferred.result.shape[axis] = 1;
    }
    return inferred;
  };
  op.element = [](const Use& use, const Shape& index) {
    const BinaryOp by = combiner(use.attributes, use.result.dtype);
    const Axes axes = use.attributes.integers("axes");
    Shape source = index;
    const std::function<Expr(size_t)> from = [&](size_t i) {
      if (i == axes.size()) return cast(use.read(0, source), compute_type(use.result.dtype));
      return kernel::reduce(by, use.shape(0)[axes[i]], [&](const Dim& position) {
        source[axes[i]] = position;
        return from(i + 1);
      });
    };
    return from(0);
  };
  return op;
}

Definition define_cumulate() {
  Definition op{{"cumulate"}};
  op.shape_function = [](Types operands, const Attributes& attributes) {
    expect_operands(operands, 1);
    combiner(attributes, operands[0].dtype);
    expect_axis(attributes.integer("axis"), operands[0].shape);
    return InferredShape{operands[0]};
  };
  op.procedure = [](const Use& use, kernel::Builder& builder, const kernel::Buffer& out) {
    Shape others = use.result.shape;
    others[use.attributes.integer("axis")] = 1;
    builder.loops(others,
                  [&](const Shape& index) { write_cumulated_line(use, builder, out, index); });
  };
  return op;
}

Attributes reducing(BinaryOp op, Axes axes) {
  std::ranges::sort(axes);
  axes.erase(std::unique(axes.begin(), axes.end()), axes.end());
  return {{"by", operator_name(op)}, {"axes", to_shape(axes)}};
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

BinaryOp combiner(const Attributes& attributes, DType type, const char* name) {
  const BinaryOp op = combiner_named(attributes.text(name));
  const bool is_logical = op == BinaryOp::And || op == BinaryOp::Or;
  expect(is_logical ? !is_float(type) : type != DType::Bool,
         ir::message("it does not take ", type));
  return op;
}

void write_cumulated_line(const Use& use, kernel::Builder& builder, const kernel::Buffer& out,
                          Shape index) {
  const BinaryOp by = combiner(use.attributes, use.result.dtype);
  const int64_t axis = use.attributes.integer("axis");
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
  return make("reduce", {x}, reducing(op, axes));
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

Centered center(const Tensor& x, const Axes& axes) {
  // The mean comes in two parts: the nearest number of the type, and what that leaves.
  const auto less = [&](const Tensor& rough, const Tensor& rest) {
    return rough - where(equal(rest, rest), rest, like(x, 0));  // An infinite mean leaves NaN.
  };
  if (x.dtype() == DType::F64) {
    const Tensor average = mean(x, axes);
    const Tensor rough = x - average;
    return {less(rough, mean(rough, axes)), average};
  }
  Attributes attributes = reducing(BinaryOp::Add, axes);
  attributes.emplace("dtype", std::string(info(DType::F64).ir_name));
  const Tensor exact = make("reduce", {x}, std::move(attributes)) /
                       from_dim(x.builder(), count_along(x, axes), DType::F64);
  const Tensor average = cast(exact, x.dtype());
  return {less(x - average, cast(exact - cast(average, DType::F64), x.dtype())), average};
}

Tensor cumulate(BinaryOp op, const Tensor& x, int64_t axis) {
  return make("cumulate", {x}, {{"by", operator_name(op)}, {"axis", Shape{axis}}});
}

}  // namespace supple::ops
