#include "kernel/expr.h"

#include <dmlc/logging.h>
#include <gtest/gtest.h>

#include "kernel/builder.h"

namespace supple::kernel {
namespace {

class Exprs : public testing::Test {
 protected:
  const Buffer x = make_buffer("x", DType::F32);
  const Dim i = Dim::symbol("i"), n = Dim::symbol("n");
};

TEST_F(Exprs, BuildersCheckTypes) {
  EXPECT_THROW(load(x, 0) + index(i), dmlc::Error);
  EXPECT_THROW(unary(UnaryOp::Exp, index(i)), dmlc::Error);
  EXPECT_THROW(unary(UnaryOp::Neg, cast(load(x, 0), DType::F16)), dmlc::Error);
}

TEST_F(Exprs, SubstitutionKeepsSharingAndFolds) {
  const Expr element = load(x, i), other = load(x, n);
  const Expr root = select(condition(lt(i, 4)), element * element, other);
  const Expr square = substitute(root, {{i, 2}});
  ASSERT_TRUE(square.as<Binary>());
  EXPECT_EQ(square.as<Binary>()->a.get(), square.as<Binary>()->b.get());
  EXPECT_EQ(square.as<Binary>()->a.as<Load>()->index, Dim(2));
  EXPECT_EQ(substitute(root, {{i, 4}}).get(), other.get());
}

TEST_F(Exprs, ANewExtentGetsANewIndex) {
  const Expr sum = reduce(BinaryOp::Add, n, [&](const Dim& r) { return load(x, r); });
  const Expr shorter = substitute(sum, {{n, 5}});
  ASSERT_TRUE(shorter.as<Reduce>());
  EXPECT_EQ(shorter.as<Reduce>()->body.as<Load>()->index.range().max, 4);
  EXPECT_TRUE(substitute(sum, {{n, 1}}).as<Load>());
}

TEST_F(Exprs, IntegerExpressionsBecomeDims) {
  EXPECT_EQ(as_dim(cast(index(n), DType::I32) * 2 + 1, true), 2 * n + 1);
  EXPECT_FALSE(as_dim(cast(index(n), DType::I32) * 2 + 1));
  EXPECT_FALSE(as_dim(cast(index(n), DType::I32) * 1103515245, true));
  EXPECT_EQ(as_dim(constant(DType::I64, -7) / constant(DType::I64, 2)), Dim(-3));
  EXPECT_EQ(as_dim(binary(BinaryOp::Lt, index(i), index(n))), lt(i, n));
  EXPECT_EQ(as_dim(kernel::bind(i, index(n + 1), index(2 * i))), 2 * n + 2);
  EXPECT_EQ(as_dim(reduce(BinaryOp::Mul, 2, [&](const Dim& r) { return index(n + r); }), true),
            n * (n + 1));
}

TEST_F(Exprs, OtherExpressionsDoNot) {
  EXPECT_FALSE(as_dim(cast(load(x, 0), DType::I64)));
  EXPECT_FALSE(as_dim(cast(cast(index(n), DType::U8), DType::I64)));
  EXPECT_FALSE(as_dim(select(condition(lt(i, n)), index(i), fail(DType::I64, 0, {}))));
  EXPECT_FALSE(as_dim(constant(DType::I64, INT64_MAX) + 1));
}

TEST_F(Exprs, Print) {
  Builder b;
  const Variable sum = b.declare("sum", constant(DType::F32, 0), 4);
  b.loop("once", 1, [&](const Dim& /*zero*/) {
    b.vector_loop(8, 4, [&](const Dim& j) {
      const Expr e = unary(UnaryOp::Exp, load(x, j / 4));
      b.assign(sum, mul_add(e, e, read(sum)));
    });
  });
  b.store(x, n, across_lanes(BinaryOp::Max, sum));
  EXPECT_EQ(to_string({"f", {x}, {n}, b.finish()}), R"(kernel f(x: f32; n) {
  var sum: f32x4 = 0
  for v < 2 {
    lanes lane < 4 of 4 {
      sum = mul_add((%0 = exp(x[v])), %0, sum)
    }
  }
  x[n] = across<max>(sum)
}
)");
}

}  // namespace
}  // namespace supple::kernel
