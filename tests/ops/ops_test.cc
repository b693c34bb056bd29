#include "ops/ops.h"

#include <gtest/gtest.h>

#include "ops/definition.h"
#include "ops/indexing.h"

namespace supple::ops {
namespace {

class Ops : public ::testing::Test {
 protected:
  Tensor input(const Shape& shape, DType type = DType::F32) {
    return {builder_, ir::make_parameter(ir::TensorType{type, shape})};
  }

  Tensor integers(const Shape& shape, const std::vector<int64_t>& values) {
    return constant(builder_, DType::I64, shape, {values.begin(), values.end()});
  }

  static Shape values(const Tensor& x) { return symbolic_values(x).value_or(Shape{-999}); }

  /// The conditions of the checks that `scope` adds.
  Shape checks(const std::function<Tensor()>& scope) {
    Shape conditions;
    for (const ir::Var& var : builder_.block([&] { return scope().var(); }).bindings) {
      if (const auto* require = var->as<ir::Require>())
        conditions.push_back(require->check.condition);
    }
    return conditions;
  }

  ir::Module module_;
  ir::Builder builder_{module_};
  Dim n_ = Dim::symbol("n");
  Dim m_ = Dim::symbol("m");
};

TEST_F(Ops, ShapeArithmeticStaysSymbolic) {
  const Tensor shape = from_dims(builder_, {n_, m_, 4}, {3});
  const Tensor picked = take(shape, 0, integers({2}, {-1, 0}));
  EXPECT_EQ(values(concat({picked * 2, sum(shape, {0})}, 0)), (Shape{8, 2 * n_, n_ + m_ + 4}));
  EXPECT_EQ(values(where(equal(shape, -1), like(shape, 1), shape)), (Shape{n_, m_, 4}));
}

TEST_F(Ops, SmallConstantsFoldByTheirDefinitions) {
  const Tensor a = integers({2, 2}, {1, -7, 3, 4});
  EXPECT_EQ(values(matmul(a, a)), (Shape{-20, -35, 15, -5}));
  EXPECT_EQ(values(floor_mod(a, 4)), (Shape{1, 1, 3, 0}));
  EXPECT_EQ(values(cumulate(BinaryOp::Add, a, 1)), (Shape{1, -6, 3, 7}));
  EXPECT_EQ(values(pad(a, {0, 1}, {-1, 0}, like(a, 9))), (Shape{9, 1, -7}));
  const Tensor image = integers({1, 3, 1}, {1, 2, 3});
  const Window window{{1}, {1}, {1}, {3}};
  EXPECT_EQ(values(conv(image, integers({2, 1, 1}, {10, 1}), window)), (Shape{1, 12, 23}));
  EXPECT_EQ(values(pool(BinaryOp::Min, image, {2}, window)), (Shape{1, 1, 2}));
}

TEST_F(Ops, WhatFailsIsLeftForTheRun) {
  EXPECT_TRUE(as_op((integers({}, {1}) / 0).var(), "div"));
  EXPECT_TRUE(as_op(take(integers({2}, {1, 2}), 0, integers({2}, {0, 2})).var(), "gather"));
}

TEST_F(Ops, ACheckUnifiesDimsForWhatFollows) {
  const Tensor a = input({n_, 3});
  const Tensor b = input({m_, 5});
  EXPECT_EQ(checks([&] {
              concat({a, b}, 1);
              EXPECT_EQ(a.dim(0), b.dim(0));
              return a + slice(b, 1, 0, 3);
            }),
            Shape{eq(n_, m_)});
  EXPECT_NE(a.dim(0), b.dim(0));
}

TEST_F(Ops, AnUnresolvedBroadcastIsATermAndACheck) {
  EXPECT_EQ(checks([&] { return input({n_}) + input({m_}); }).size(), 1);
  EXPECT_EQ((input({n_, 1}) + input({m_, 4})).shape(), (Shape{broadcast(n_, m_), 4}));
  EXPECT_THROW(input({3}) + input({4}), Error);
}

TEST_F(Ops, ABoundedResultGetsASymbolOfItsOwn) {
  const Tensor found = nonzero(input({n_}, DType::Bool));
  EXPECT_TRUE(found.dim(0).is_symbol());
  EXPECT_NE(found.dim(0), n_);
}

TEST_F(Ops, ReshapeIndicesNeedNoDivisionWhereAxesOnlySplit) {
  const Shape to{n_, m_, 12, 64};
  Shape index;
  for (const Dim& extent : to) index.push_back(Dim::index("i", extent));
  EXPECT_EQ(reshape_index(index, to, {n_ * m_, 768}),
            (Shape{index[0] * m_ + index[1], index[2] * 64 + index[3]}));
}

}  // namespace
}  // namespace supple::ops
