#include <gtest/gtest.h>

#include <limits>

#include "shape/dim.h"

namespace supple::shape {
namespace {

constexpr int64_t kMin = std::numeric_limits<int64_t>::min();
constexpr int64_t kMax = std::numeric_limits<int64_t>::max();
constexpr int64_t kHuge = int64_t{1} << 60;

// Made during static initialization, which dims allow.
const Dim a = Dim::symbol("a"), b = Dim::symbol("b"), c = Dim::symbol("c");
const Dim n = Dim::symbol("n"), l = Dim::symbol("l"), p = Dim::symbol("p");
const Dim v = Dim::symbol("v", {});
const Dim kTwiceN = 2 * n;

int64_t at(const Dim& dim, int64_t v_value, int64_t others = 7) {
  return evaluate(dim, [&](const Dim& symbol) { return symbol == v ? v_value : others; });
}

TEST(Arithmetic, ExpandsPolynomials) {
  EXPECT_EQ((a + b) * (a - b), a * a - b * b);
  EXPECT_EQ(n + n, kTwiceN);
  EXPECT_EQ((a + 1) * 3 - 3 * a, 3);
  EXPECT_EQ(product(Shape{a, 4, b}), 4 * b * a);
  EXPECT_EQ(product(Shape{kHuge, kHuge, 0}), 0);
  EXPECT_NE(Dim::symbol("a"), a);
}

TEST(Arithmetic, PlacesConstantsAsDocumented) {
  const Dim sum = 1 + a * 3 * b;
  ASSERT_EQ(sum.kind(), Kind::Sum);
  EXPECT_EQ(sum.operands().back(), 1);
  ASSERT_EQ(sum.operands().front().kind(), Kind::Product);
  EXPECT_EQ(sum.operands().front().operands().front(), 3);
}

TEST(Arithmetic, ReportsOverflow) {
  EXPECT_THROW(Dim(kMax) + 1, Overflow);
  EXPECT_THROW(n * kHuge * 8, Overflow);
  EXPECT_THROW(Dim(kMin) / -1, Overflow);
  EXPECT_EQ((a * b).range().max, kMax);
}

TEST(Arithmetic, FindsCoefficients) {
  EXPECT_EQ(coefficient((a * l + b) * 64 + a / 2, b), Dim(64));
  EXPECT_EQ(coefficient(a * l + a + b, a), l + 1);
  EXPECT_EQ(coefficient(b / 2, a), Dim(0));
  EXPECT_FALSE(coefficient(a * a, a));
  EXPECT_FALSE(coefficient(a + a / 2, a));
}

TEST(Division, GivesConvolutionSizesOneForm) {
  EXPECT_EQ(((n - 1) / 2 + 1 - 1) / 2 + 1, (n + 3) / 4);
  EXPECT_EQ((n + 2 - 3) / 2 + 1, (n + 1) / 2);
  EXPECT_EQ((n - 1) / 2 + 1, ceil_div(n, 2));
  EXPECT_EQ((4 * a + b) / 4, a + b / 4);
  EXPECT_EQ(6 * a / 4, 3 * a / 2);
  EXPECT_EQ((2 * a + 1) / 4, a / 2);
  EXPECT_EQ(trunc_div(a, b), a / b);
}

TEST(Division, CancelsOnlyWhatIsNeverZero) {
  EXPECT_EQ(at(12 * b * l / (b * l), 0, 0), 0);
  EXPECT_EQ(12 * (b + 1) / (b + 1), 12);
  EXPECT_EQ(12 * b * l % (b * l), 0);
  EXPECT_EQ(a / 0, 0);
  EXPECT_EQ(a % 0, a);
}

TEST(Division, ExactQuotientCancelsFormally) {
  EXPECT_EQ(exact_quotient(12 * b * l, b * l), Dim(12));
  EXPECT_EQ(exact_quotient((l + p) * 64 * b, l + p), 64 * b);
  EXPECT_EQ(exact_quotient(a * a - 1, a + 1), a - 1);
  EXPECT_FALSE(exact_quotient(6 * a, 4));
  EXPECT_FALSE(exact_quotient(a * l + 1, l));
  EXPECT_FALSE(exact_quotient(a, 0));
}

TEST(Extremum, DropsDecidedOperands) {
  EXPECT_EQ(min(min(a, b), min(c, a)), min(c, min(b, a)));
  EXPECT_EQ(min(p, p + l), p);
  EXPECT_EQ(max(min(l, 512) - 0, 0), min(l, 512));
  EXPECT_EQ(min(min(l, 512), 256), min(l, 256));
  EXPECT_EQ(min(max(n - 2, 0), n), max(n - 2, 0));
  EXPECT_EQ(max(min(a, b), a), a);
  EXPECT_EQ(max(768 * a * l, 3072 * a * l), 3072 * a * l);
}

Dim slice_bound(const Dim& bound) { return clamp(select(lt(bound, 0), bound + n, bound), 0, n); }

TEST(Extremum, SimplifiesSliceBounds) {
  EXPECT_EQ(slice_bound(kHuge), n);
  EXPECT_EQ(slice_bound(-kHuge), 0);
  EXPECT_EQ(slice_bound(-1), max(n - 1, 0));
  EXPECT_EQ(slice_bound(l), min(l, n));
  EXPECT_EQ(max(slice_bound(kHuge) - slice_bound(1), 0), n - min(n, 1));
  EXPECT_TRUE(prove(le(slice_bound(v), n)));
  EXPECT_EQ(at(slice_bound(v), kMax), 7);
  EXPECT_EQ(at(slice_bound(v), kMin), 0);
  EXPECT_EQ(at(ceil_div(n, kMax), 0), 1);
}

TEST(Extremum, IsExactAtTheEndsOfInt64) {
  EXPECT_EQ(min(v, kMax), v);
  EXPECT_EQ(max(v, kMin), v);
  EXPECT_EQ(at(min(v, 5), kMin), kMin);
  EXPECT_EQ(at(max(v, -5), kMax), kMax);
}

TEST(Broadcast, IsASet) {
  EXPECT_EQ(broadcast(1, a), a);
  EXPECT_EQ(broadcast(a, 5), 5);
  EXPECT_EQ(broadcast(0, a), 0);
  EXPECT_EQ(broadcast(a, a), a);
  EXPECT_EQ(broadcast(a + 2, 5), 5);
  EXPECT_EQ(broadcast(broadcast(a, b), broadcast(c, a)), broadcast(c, broadcast(b, a)));
}

TEST(Conditions, HaveOneForm) {
  const Dim same = eq(a, b);
  EXPECT_EQ(same, eq(b, a));
  EXPECT_EQ(same * same, same);
  EXPECT_EQ(eq(same, 1), same);
  EXPECT_EQ(eq(same, 0), negate(same));
  EXPECT_EQ(negate(1 - same), same);
  EXPECT_EQ(negate(lt(a, b)), ge(a, b));
  EXPECT_EQ(gt(a, b), ge(a, b + 1));
  EXPECT_EQ(eq(n, -1), 0);
  EXPECT_EQ(eq(12 * b, 0), eq(b, 0));
  EXPECT_EQ(eq(2 * a, 2 * b + 1), 0);
  EXPECT_EQ(ge(n, 1), ne(n, 0));
  EXPECT_EQ(ge((n - 3) / 2, 2), ge(n, 7));
  EXPECT_EQ(either(lt(a, b), ge(a, b)), 1);
  EXPECT_EQ(both(same, negate(same)), 0);
}

TEST(Conditions, CompareExactlyWithTheEndsOfInt64) {
  EXPECT_EQ(lt(n, kMax), 1);
  EXPECT_EQ(gt(n, kMin), 1);
  EXPECT_EQ(le(v, kMax), 1);
  EXPECT_EQ(lt(v, kMin), 0);
  for (const int64_t bound : {kMin, kMin + 1, int64_t{0}, kMax - 1, kMax}) {
    for (const int64_t value : {kMin, kMin + 1, int64_t{-2}, int64_t{0}, int64_t{2}, kMax}) {
      EXPECT_EQ(at(eq(v, bound), value), value == bound) << value << " == " << bound;
      EXPECT_EQ(at(lt(v, bound), value), value < bound) << value << " < " << bound;
      if (bound != 0) {
        EXPECT_EQ(at(gt(v, bound), value), value > bound) << value << " > " << bound;
      }
    }
  }
}

TEST(Select, HasOnePolarity) {
  EXPECT_EQ(select(lt(a, b), n, l), select(ge(a, b), l, n));
  EXPECT_EQ(select(ne(a, b), n, l), select(eq(a, b), l, n));
  EXPECT_EQ(select(lt(a, b), n, n), n);
  EXPECT_EQ(select(lt(a, b), 1, 0), lt(a, b));
}

Dim reshaped(const Dim& input, const Dim& target) { return select(eq(target, 0), input, target); }

TEST(Select, SeesArmsThatAgreeUnderTheCondition) {
  EXPECT_EQ(reshaped(b, 12 * b), 12 * b);
  EXPECT_EQ(reshaped(broadcast(a, b), a), a);
  EXPECT_EQ(reshaped(0, b * l), b * l);
  EXPECT_EQ(reshaped(l * b * n, b * l), b * l);
  EXPECT_EQ(reshaped(l, p + l), p + l);
  EXPECT_EQ(reshaped(l, min(l, 512)), min(l, 512));
  EXPECT_EQ(reshaped(broadcast(a, broadcast(b, c)), broadcast(a, c)), broadcast(a, c));
  EXPECT_EQ(select(eq(n, 1), 1, n), n);
  EXPECT_EQ(select(ne(a, b), a + n, b + n), a + n);
  EXPECT_EQ(reshaped(b, b * l).kind(), Kind::Select);
}

TEST(Substitute, ReplacesOutermostFirst) {
  EXPECT_EQ(substitute(a / 2 + a, {{a / 2, b}, {a, c}}), b + c);
  EXPECT_EQ(substitute(a - b, {{a, b}, {b, a}}), b - a);
  EXPECT_EQ(substitute(Shape{min(a, b), a % 4}, {{a, 4 * b}}), (Shape{b, 0}));
  EXPECT_EQ(substitute(broadcast(a, broadcast(b, c)), {{broadcast(a, c), n}}), broadcast(n, b));
}

TEST(Prove, SeesThroughAtoms) {
  EXPECT_TRUE(prove(le(min(a, b), a)));
  EXPECT_TRUE(prove(ge(max(a, b), a)));
  EXPECT_TRUE(prove(le(a / 2, a)));
  EXPECT_TRUE(prove(le(a / b, a)));
  EXPECT_TRUE(prove(ge(ceil_div(a, 4) * 4, a)));
  EXPECT_TRUE(prove(lt(a % 4, 4)));
  EXPECT_TRUE(prove(le(max(n - 2, 0), n)));
  EXPECT_TRUE(prove(le(min(a, min(b, c / 2)), min(a, b))));
  EXPECT_TRUE(prove(le(n * (a / 4), n * (a / 2))));
  EXPECT_TRUE(prove(ge(select(lt(v, 0), -v, v), 0)));
  EXPECT_FALSE(prove(le(a, b)));
  EXPECT_FALSE(prove(lt(a % b, b)));
  EXPECT_FALSE(prove(ge(broadcast(a, b), a)));
}

TEST(Prove, KnowsThatAnOperandOfABroadcastIsItsValueOrOne) {
  const Dim two = broadcast(a, b), three = broadcast(two, c);
  EXPECT_TRUE(prove(either(eq(three, two), eq(two, 1))));
  EXPECT_TRUE(prove(either(eq(a, two), either(eq(a, 1), eq(two, 1)))));
  EXPECT_FALSE(prove(either(eq(three, two), eq(three, 1))));
  EXPECT_FALSE(prove(either(eq(c, two), eq(c, 1))));
}

TEST(Print, WritesInfixText) {
  EXPECT_EQ(str(Shape{n, 4, 2 * a * b - n + 1}), "[n, 4, 2 * a * b - n + 1]");
  EXPECT_EQ(str(3 - n), "3 - n");
  EXPECT_EQ(str(-(n / 2)), "-(n // 2)");
  EXPECT_EQ(str(round_up(n, 4)), "4 * ((n + 3) // 4)");
  EXPECT_EQ(str(a % (b * c)), "a % (b * c)");
  EXPECT_EQ(str(min(4, broadcast(b, a))), "min(broadcast(a, b), 4)");
  EXPECT_EQ(str(select(eq(v, -1), a, b)), "select(v == -1, a, b)");
  EXPECT_EQ(str(lt(a, b + 2)), "a < b + 2");
  EXPECT_EQ(str(ge(a, 3) + 1), "(a >= 3) + 1");
  EXPECT_EQ(str(both(ne(a, b), either(eq(c, 1), lt(v, 0)))), "a != b and (c == 1 or v < 0)");
}

}  // namespace
}  // namespace supple::shape
