// The passes that put weights into the forms that the CPU reads, each with the IR before and after.

#include <random>

#include "passes/text.h"

namespace supple::testing {
namespace {

/// Vectors of two floats, so a panel has four columns.
const target::Target kSmall = target::parse("cpu:x86-64-v3,lanes=2");

auto for_target(ir::Module (*pass)(const ir::Module&, const target::Target&),
                const target::Target& target = kSmall) {
  return then_fold([=](const ir::Module& module) { return pass(module, target); });
}

ir::Module pack_weights(const ir::Module& module, const target::Target& target) {
  return passes::pack_weights(module, target);
}

TEST(PackWeights, CutsAConstantMatrixIntoPanels) {
  expect_pass(
      for_target(pack_weights),
      program("f32[n, 2]", "f32[?, 5]", "(matmul(%x, f32[2, 5] {1, 2, 3, 4, 5, 6, 7, 8, 9, 10}),)"),
      program("f32[n, 2]", "f32[?, 5]", R"(
    %panels = f32[2, 2, 4] {1, 2, 3, 4, 6, 7, 8, 9, 5, 0, 0, 0, 10, 0, 0, 0}
    (matmul_packed(%x, %panels, kernel=fma, width=4, columns=5),))"));
}

TEST(PackWeights, LeavesAMatrixThatOnlyTheRunHas) {
  expect_unchanged(for_target(pack_weights),
                   program("f32[n, n]", "f32[?, ?]", "(matmul(%x, %x),)"));
}

TEST(PackWeights, KeepsNarrowWeightsNarrow) {
  const auto expect_packed = [](const char* weights, const char* packed) {
    expect_pass(for_target(pack_weights),
                program("f32[n, 128]", "f32[?, 4]", str("(matmul(%x, ", weights, "),)")),
                program("f32[n, 128]", "f32[?, 4]",
                        str("(matmul_packed(%x, ", packed, ", width=4, columns=4),)")));
  };
  expect_packed("cast(f16[128, 4] {0x3c00}, dtype=f32)", "f16[1, 128, 4] {0x0}, kernel=fma");
  expect_packed("mul(cast(i8[128, 4] {3}, dtype=f32), f32[] {2})",
                "i8[1, 128, 4] {0}, f32[1, 1, 4] {2}, kernel=fma_bytes, block=128");
  expect_packed("mul(cast(i4[128, 4] {3}, dtype=f32), f32[] {2})",
                "u8[1, 128, 2] {0}, f32[1, 1, 4] {2}, kernel=fma_nibbles, block=128");
  expect_packed("mul(sub(cast(u4[128, 4] {3}, dtype=f32), f32[] {5}), f32[] {2})",
                "u8[1, 128, 2] {0}, f32[1, 1, 4] {2}, i8[1, 1, 4] {5}, kernel=fma_nibbles, "
                "block=128, zeros=1");
}

constexpr const char* kWindow = "strides=[1, 1], dilations=[1, 1], before=[0, 0]";

TEST(PackWeights, ChoosesTheFormOfAConvolution) {
  const auto expect_form = [](const char* output, const std::string& before,
                              const std::string& after) {
    expect_pass(for_target(pack_weights), program("f32[n, 5, 5, 8]", output, before),
                program("f32[n, 5, 5, 8]", output, after));
  };
  const std::string window = str(kWindow, ", output=[3, 3]");
  expect_form("f32[?, 3, 3, 8]", str("(conv(%x, f32[3, 3, 8, 8] {1}, groups=1, ", window, "),)"),
              str("(conv_packed(%x, f32[1, 2, 72, 4] {0}, kernel=fma, width=4, ",
                  "weights=[3, 3, 8, 8], groups=1, ", window, "),)"));
  expect_form("f32[?, 3, 3, 8]", str("(conv(%x, f32[3, 3, 1, 8] {1}, groups=8, ", window, "),)"),
              str("(conv(%x, f32[3, 3, 1, 8] {1}, groups=8, depthwise=1, ", window, "),)"));
  expect_form("f32[?, 5, 5, 4]",
              str("(conv(%x, f32[1, 1, 8, 4] {1}, groups=1, ", kWindow, ", output=[5, 5]),)"),
              "(matmul_packed(%x, f32[1, 8, 4] {1}, kernel=fma, width=4, columns=4),)");
}

TEST(PackIntegers, TakesTheTargetsDotProduct) {
  const auto expect_packed = [](const char* target, const char* packed) {
    expect_pass(for_target(passes::pack_integers, target::parse(target)),
                program("u8[n, 128]", "f32[?, 4]", R"(
      %a = mul(cast(%x, dtype=f32), f32[] {2})
      (matmul(%a, mul(cast(i8[128, 4] {3}, dtype=f32), f32[] {4})),))"),
                program("u8[n, 128]", "f32[?, 4]",
                        str("%sums = matmul_packed(%x, ", packed, ", width=4, columns=4)\n",
                            "(mul(cast(%sums, dtype=f32), f32[1, 1] {8}),)")));
  };
  expect_packed("cpu:x86-64-v2,lanes=2", "i16[1, 64, 4] {0}, kernel=dot_pairs");
  expect_packed("cpu:x86-64-v3,lanes=2", "i32[1, 32, 4] {0}, kernel=dot_quads");
  expect_packed("cpu:x86-64-v3,avxvnni,lanes=2", "i32[1, 32, 4] {0}, kernel=vnni_256");
}

TEST(PackIntegers, LeavesAFloatOperand) {
  expect_unchanged([](const ir::Module& module) { return passes::pack_integers(module, kSmall); },
                   program("f32[n, 128]", "f32[?, 4]",
                           "(matmul(%x, mul(cast(i8[128, 4] {3}, dtype=f32), f32[] {4})),)"));
}

TEST(NarrowWeights, RoundsLargeWeightsThatFitAndWidensThemAgain) {
  const auto narrow = [](const ir::Module& module) {
    return passes::narrow_weights(module, DType::F16);
  };
  const auto product = [](const char* weights) {
    return program("f32[n, 64]", "f32[?, ?]", str("(matmul(%x, ", weights, "),)"));
  };
  expect_pass(narrow, product("f32[64, 64] {1}"),
              product("cast(cast(f32[64, 64] {1}, dtype=f16), dtype=f32)"));
  expect_unchanged(narrow, product("f32[64, 8] {1}"));
  expect_unchanged(narrow, product("f32[64, 64] {100000}"));
}

TEST(Winograd, AddsItsFormOnlyToWeightsThatLookLearned) {
  const auto conv = [](const std::string& operands) {
    return program("f32[n, 6, 6, 16]", "f32[?, 4, 4, 16]",
                   str("(conv_packed(%x, ", operands, ", kernel=fma, width=16, groups=1, ",
                       "weights=[3, 3, 16, 16], output=[4, 4], ", kWindow, "),)"));
  };
  // The largest weight of each input channel is the 1 that its first row starts with.
  std::mt19937 random(1);
  std::string learned = "f32[1, 1, 144, 16] {1";
  for (int i = 1; i < 144 * 16; ++i) {
    learned +=
        str(", ", i % 16 == 0 && i < 256 ? 1 : std::uniform_real_distribution(0.1, 0.9)(random));
  }
  learned += "}";
  expect_pass(then_fold(passes::add_winograd_weights), conv(learned),
              conv(learned + ", f32[1, 1, 36, 256] {0}, f32[16] {1}, winograd=1, transformed=1"));
  expect_unchanged(passes::add_winograd_weights, conv("f32[1, 1, 144, 16] {1}"));
}

}  // namespace
}  // namespace supple::testing
