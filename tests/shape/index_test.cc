#include <gtest/gtest.h>

#include "shape/dim.h"

namespace supple::shape {
namespace {

const Dim B = Dim::symbol("B"), L = Dim::symbol("L"), P = Dim::symbol("P");
const Dim H = Dim::symbol("H"), W = Dim::symbol("W");
const Dim i = Dim::index("i", B), j = Dim::index("j", L), k = Dim::index("k", 64);
const Dim v = Dim::index("v", L), lane = Dim::index("lane", 8);

TEST(Index, TakesAnOffsetApart) {
  const Dim row = i * L + j, offset = row * 64 + k;
  EXPECT_EQ(offset / 64, row);
  EXPECT_EQ(offset % 64, k);
  EXPECT_EQ(row / L, i);
  EXPECT_EQ(row % L, j);
  EXPECT_EQ(offset / (64 * L), i);
  EXPECT_EQ(offset % (64 * L), 64 * j + k);
  EXPECT_EQ((i * L + (L - 1 - j)) / L, i);
  EXPECT_EQ(row / (L * H), i / H);
}

TEST(Index, DividesByASum) {
  const Dim t = Dim::index("t", L + P), m = Dim::index("m", B * (L + P));
  EXPECT_EQ((i * (L + P) + t) / (L + P), i);
  EXPECT_EQ((i * (L + P) + t) % (L + P), t);
  EXPECT_EQ(m / (L + P) * (L + P) + m % (L + P), m);
  EXPECT_TRUE(prove(lt(m % (L + P), L + P)));
}

TEST(Index, JoinsAQuotientAndItsRemainder) {
  const Dim m = Dim::index("m", B * H * W);
  EXPECT_EQ(m / L * L + m % L, m);
  EXPECT_EQ((m / W * W * P + k + m % W * P) * 3, 3 * m * P + 3 * k);
  EXPECT_EQ(m / W / H, m / (W * H));
  EXPECT_EQ((m / W / H * H + m / W % H) * W + m % W, m);
  EXPECT_EQ(m % W + m / W % H * W + m / W / H * H * W, m);
  EXPECT_EQ(m % (H * W) / W, m / W % H);
  EXPECT_EQ(m % (H * W) % W, m % W);
  EXPECT_EQ(m / W % H * W + m % W, m % (H * W));
  EXPECT_EQ((m / 12 * 4 + m / 3 % 4) * 3 + m % 3, m);
  EXPECT_EQ(m / (H * W) % B, m / (H * W));
  EXPECT_EQ((i * W + m % W) / W, i);
}

TEST(Index, SeparatesVectorLanes) {
  const Dim x = 8 * v + lane;
  EXPECT_EQ(x / 64, v / 8);
  EXPECT_EQ(x % 64, 8 * (v % 8) + lane);
  EXPECT_EQ(x / 64 * 64 + x % 64, x);
  EXPECT_EQ(x / (8 * W), v / W);
  EXPECT_EQ(lt(x, 32), lt(v, 4));
  EXPECT_EQ(ge(x, 8 * W), ge(v, W));
  EXPECT_TRUE(depends_on(lt(x, 30), lane));
}

TEST(Index, ProvesBounds) {
  EXPECT_TRUE(prove(lt(j, L)));
  EXPECT_TRUE(prove(lt(i * L + j, B * L)));
  EXPECT_FALSE(prove(lt(i * L + j + 1, B * L)));
  const Dim tile = Dim::index("tile", ceil_div(L, 8));
  EXPECT_TRUE(prove(lt(8 * tile + Dim::index("rest", min(8, L - 8 * tile)), L)));
  EXPECT_TRUE(prove(lt(8 * Dim::index("whole", L / 8) + lane, L)));
  EXPECT_FALSE(prove(lt(8 * tile + lane, L)));
}

TEST(Index, SaysNothingWhereItDoesNotOccur) {
  EXPECT_FALSE(prove(ge(L, 1)));
  EXPECT_NE(i * L / L, i);
  EXPECT_EQ(j * L / L, j);
}

}  // namespace
}  // namespace supple::shape
