// The passes that prepare products for a GPU, each with the IR before and after.

#include "passes/text.h"

namespace supple::testing {
namespace {

TEST(NarrowProducts, MultipliesTheHalvesThatBothOperandsWereWidenedFrom) {
  expect_pass(passes::narrow_products, program("f16[n, n]", "f32[?, ?]", R"(
    %wide = cast(%x, dtype=f32)
    (matmul(%wide, transpose(%wide, permutation=[1, 0])),))"),
              program("f16[n, n]", "f32[?, ?]",
                      "(matmul(%x, transpose(%x, permutation=[1, 0]), widens=1),)"));
  expect_unchanged(
      passes::narrow_products,
      program("f16[n, 4]", "f32[?, 4]", "(matmul(cast(%x, dtype=f32), f32[4, 4] {1}),)"));
}

TEST(LiftScales, MovesModestScalesBehindTheProduct) {
  expect_pass(passes::lift_scales, program("f32[n, 4]", "f32[?, ?]", R"(
    %keys = transpose(div(%x, f32[] {4}), permutation=[1, 0])
    (matmul(mul(%x, f32[] {0.5}), %keys),))"),
              program("f32[n, 4]", "f32[?, ?]",
                      "(mul(matmul(%x, transpose(%x, permutation=[1, 0])), f32[] {0.125}),)"));
  expect_unchanged(passes::lift_scales,
                   program("f32[n, n]", "f32[?, ?]", "(matmul(mul(%x, f32[] {1000}), %x),)"));
}

TEST(RoundOperands, RoundsWhatFitsBeforeItIsRearranged) {
  expect_pass(then_fold(passes::round_operands_to_float16), program("f32[32, n]", "f32[?, 16]", R"(
    (matmul(transpose(tanh(%x), permutation=[1, 0]), f32[32, 16] {1}),))"),
              program("f32[32, n]", "f32[?, 16]", R"(
    %rows = transpose(to_half(tanh(%x)), permutation=[1, 0])
    (matmul(%rows, f16[32, 16] {0x0}, widens=1),))"));
}

TEST(RoundOperands, LeavesWhatMayNotFit) {
  for (const char* left : {"%x", "exp(tanh(%x))"}) {
    expect_unchanged(
        passes::round_operands_to_float16,
        program("f32[n, 32]", "f32[?, 16]", str("(matmul(", left, ", f32[32, 16] {1}),)")));
  }
}

TEST(AlignOperands, FillsRaggedColumnsUpToAVector) {
  expect_pass(
      passes::align_operands,
      program("f32[n, 2]", "f32[?, 3]", "(matmul(%x, f32[2, 3] {1, 2, 3, 4, 5, 6}),)"),
      program("f32[n, 2]", "f32[?, 3]",
              "(matmul_packed(%x, f32[1, 2, 4] {1, 2, 3, 0, 4, 5, 6, 0}, width=4, columns=3),)"));
  expect_unchanged(passes::align_operands,
                   program("f32[n, 2]", "f32[?, 4]", "(matmul(%x, f32[2, 4] {1}),)"));
}

TEST(AlignOperands, GivesAnImageAFourthChannel) {
  const char* window = "strides=1, dilations=1, before=0, output=4, groups=1";
  expect_pass(
      then_fold(passes::align_operands),
      program("f32[n, 6, 3]", "f32[?, 4, 8]", str("(conv(%x, f32[3, 3, 8] {1}, ", window, "),)")),
      program("f32[n, 6, 3]", "f32[?, 4, 8]",
              str("%padded = pad(%x, f32[] {0}, before=[0, 0, 0], shape=[n, 6, 4])\n",
                  "(conv(%padded, f32[3, 4, 8] {0}, ", window, "),)")));
}

}  // namespace
}  // namespace supple::testing
