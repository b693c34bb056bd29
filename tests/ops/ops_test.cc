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
  EXPECT_TRUE(as_op((integers({}, {1}) / 0).var(), ops::kDiv));
  EXPECT_TRUE(as_op(take(integers({2}, {1, 2}), 0, integers({2}, {0, 2})).var(), ops::kGather));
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

TEST(Handles, AttributesComeBackAsTheyWent) {
  const ir::Attributes attributes = kReduce.encode({BinaryOp::Max, {0, 2}});
  EXPECT_EQ(attributes, (ir::Attributes{{"by", "max"}, {"axes", Shape{0, 2}}}));
  const auto [by, axes, dtype] = kReduce.decode(attributes);
  EXPECT_TRUE(by == BinaryOp::Max && axes == (Axes{0, 2}) && !dtype);
  EXPECT_TRUE(kExp.encode({}).empty());
  EXPECT_TRUE(kExp.decode({{"underflow", "gradual"}}).underflows_gradually);
}

TEST(Handles, AMisspeltAttributeIsRefused) {
  EXPECT_THROW(kExp.decode({{"underflows", "gradual"}}), Error);
  EXPECT_THROW(kExp.decode({{"underflow", "gradually"}}), Error);
  EXPECT_THROW(kConcat.decode({}), Error);
}

TEST(MicroKernels, ATargetGetsTheBestThatItCanRun) {
  using enum WeightFormat::Kind;
  const auto chosen = [](const char* target, WeightFormat::Kind kind, int bits = 0) {
    return choose_micro_kernel(target::parse(target), kind, bits).name;
  };
  EXPECT_EQ(chosen("cpu:x86-64-v4", Integer, 8), "dot_pairs");
  EXPECT_EQ(chosen("cpu:x86-64-v4", Integer, 7), "dot_quads");
  EXPECT_EQ(chosen("cpu:x86-64-v4,avx512vnni", Integer), "vnni_512");
  EXPECT_EQ(chosen("cpu:x86-64-v3,avxvnni", Integer), "vnni_256");
  EXPECT_EQ(chosen("cpu:aarch64,dotprod", Integer), "sdot");
  EXPECT_EQ(chosen("cpu:x86-64", Scaled, 4), "fma_nibbles");
  EXPECT_EQ(chosen("cpu:x86-64", Scaled, 8), "fma_bytes");
  EXPECT_EQ(chosen("cpu:x86-64", Rounded, 4), "fma_nibbles");
  EXPECT_EQ(chosen("cpu:x86-64-v3", Rounded, 4), "dot_nibbles");
  EXPECT_EQ(chosen("cpu:x86-64-v3", Rounded, 8), "dot_bytes");
  EXPECT_EQ(chosen("cpu:x86-64-v4,avx512vnni", Rounded, 4), "vnni_512_nibbles");
}

/// Folding runs the operator's own formula, so this checks each format's two functions together.
TEST_F(Ops, EachWeightFormatGivesBackWhatItPacked) {
  for (const MicroKernel& kernel : micro_kernels()) {
    Packing packing{&kernel, 4};
    const WeightFormat& format = kernel.format;
    if (!format.pack) continue;
    const bool is_scaled = format.kind == WeightFormat::Kind::Scaled || packing.rounds_left();
    const DType type = packing.is_integer() ? DType::I8 : DType::F32;
    const DType stored = format.bits == 16 ? DType::BF16 : type;
    std::vector<Scalar> weights, identity, expected;
    for (int64_t i = 0; i < 15; ++i) {
      const int64_t weight = format.least + i * 37 % (format.bits % 16 > 0 ? 1 << format.bits : 99);
      weights.emplace_back(weight);
      expected.push_back(packing.is_integer()
                             ? Scalar(weight)
                             : Scalar(1.0 * (weight - (is_scaled ? format.middle() : 0))));
    }
    for (int64_t i = 0; i < 9; ++i) identity.emplace_back(int64_t{i % 4 == 0});
    const DType left = packing.is_integer() && kernel.left == DType::U8 ? DType::U8 : type;
    std::vector<Tensor> operands{constant(builder_, left, {3, 3}, identity),
                                 packing.pack(constant(builder_, stored, {3, 5}, weights))};
    if (is_scaled) {
      packing.block = 8;
      operands.push_back(full(builder_, DType::F32, {2, 1, 4}, 1.0));
    }
    EXPECT_EQ(constant_values(make(kPackedMatmul, operands, {packing, 5}).var()), expected)
        << kernel.name;
  }
}

}  // namespace
}  // namespace supple::ops
