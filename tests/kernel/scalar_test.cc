// The expected codes are those of ml_dtypes.

#include "kernel/scalar.h"

#include <gtest/gtest.h>

#include <cmath>
#include "kernel/arithmetic.h"

namespace supple::kernel {
namespace {

uint64_t code(DType type, Scalar value) {
  uint64_t bits = 0;
  write_scalar(type, reinterpret_cast<std::byte*>(&bits), value);
  return bits;
}

Scalar decoded(DType type, uint64_t bits) {
  return read_scalar(type, reinterpret_cast<const std::byte*>(&bits));
}

TEST(Scalar, EveryNarrowCodeSurvivesARoundTrip) {
  for (const DTypeInfo& entry : kDTypes) {
    if (compute_type(entry.type) == entry.type || entry.type == DType::String) continue;
    for (uint64_t bits = 0; bits < uint64_t{1} << entry.bits; ++bits) {
      const Scalar value = decoded(entry.type, bits);
      if (is_float(entry.type) && std::isnan(std::get<double>(value))) continue;
      ASSERT_EQ(code(entry.type, value), bits) << entry.name;
    }
  }
}

TEST(Scalar, FloatsRoundToNearestEven) {
  EXPECT_EQ(code(DType::F16, 1 + 0x1p-11), 0x3c00);
  EXPECT_EQ(code(DType::F16, 1 + 0x3p-11), 0x3c02);
  EXPECT_EQ(code(DType::F16, 0x1p-25), 0);
  EXPECT_EQ(code(DType::F4E2M1, 2.5), 4);
  EXPECT_EQ(code(DType::F8E8M0, 1.4), 127);
  EXPECT_EQ(code(DType::F8E8M0, 1.5), 128);
}

TEST(Scalar, RoundsOnlyOnce) {
  EXPECT_EQ(code(DType::F16, 1 + 0x1p-11 + 0x1p-40), 0x3c01);
  constexpr int64_t kJustOverATie = (int64_t{1} << 60) + (int64_t{1} << 36) + 1;
  EXPECT_EQ(convert(kJustOverATie, DType::F32), Scalar(0x1p60 + 0x1p37));
}

TEST(Scalar, OverflowDependsOnWhatTheTypeHas) {
  EXPECT_EQ(code(DType::F16, 65519.0), 0x7bff);
  EXPECT_EQ(code(DType::F16, -65520.0), 0xfc00);
  EXPECT_EQ(code(DType::F8E5M2, 1e9), 0x7c);
  EXPECT_EQ(code(DType::F8E4M3FN, 464.0), 0x7e);
  EXPECT_EQ(code(DType::F8E4M3FN, 465.0), 0x7f);
  EXPECT_EQ(code(DType::F8E4M3FNUZ, 248.0), 0x80);
  EXPECT_EQ(code(DType::F8E5M2FNUZ, -0.0), 0);
  EXPECT_EQ(code(DType::F4E2M1, -1e9), 0xf);
  EXPECT_EQ(code(DType::F8E8M0, 0.0), 0xff);
}

TEST(Scalar, FloatsSaturateAndIntegersWrap) {
  EXPECT_EQ(convert(1e30, DType::I64), Scalar(INT64_MAX));
  EXPECT_EQ(convert(-1.9, DType::I8), Scalar(-1));
  EXPECT_EQ(convert(-3.0, DType::U16), Scalar(0));
  EXPECT_EQ(convert(std::nan(""), DType::I32), Scalar(0));
  EXPECT_EQ(convert(9.0, DType::I4), Scalar(7));
  EXPECT_EQ(convert(9, DType::I4), Scalar(-7));
  EXPECT_EQ(code(DType::I2, -1), 3);
  EXPECT_EQ(convert(-1, DType::U64, DType::F64), Scalar(0x1p64));
  EXPECT_EQ(decoded(DType::Bool, 2), Scalar(1));
}

TEST(Arithmetic, IntegerOperatorsAreTotal) {
  EXPECT_EQ(apply(BinaryOp::Div, DType::I32, -7, 2), Scalar(-3));
  EXPECT_EQ(apply(BinaryOp::Rem, DType::I32, -7, 2), Scalar(-1));
  EXPECT_EQ(apply(BinaryOp::Div, DType::I32, 7, 0), Scalar(0));
  EXPECT_EQ(apply(BinaryOp::Div, DType::I64, INT64_MIN, -1), Scalar(INT64_MIN));
  EXPECT_EQ(apply(BinaryOp::Shl, DType::U8, 1, 8), Scalar(0));
  EXPECT_EQ(apply(BinaryOp::Shr, DType::I8, -4, 9), Scalar(-1));
  EXPECT_EQ(apply(BinaryOp::Lt, DType::U64, -1, 1), Scalar(0));
}

TEST(Arithmetic, ExtremesPassOnNaN) {
  for (const BinaryOp op : {BinaryOp::Min, BinaryOp::Max}) {
    EXPECT_TRUE(std::isnan(std::get<double>(apply(op, DType::F32, std::nan(""), 1.0))));
    EXPECT_TRUE(std::isnan(std::get<double>(apply(op, DType::F32, 1.0, std::nan("")))));
  }
}

}  // namespace
}  // namespace supple::kernel
