#include "passes/text.h"

namespace supple::testing {
namespace {

using Kernels = std::vector<std::string>;

Kernels fused(const std::string& text) {
  const ir::Module module = passes::fuse(parse(text), true);
  ir::verify(module);
  return kernels_of(module);
}

TEST(Fuse, GivesAProductItsEpilogueAndNotTheNextOneAProducer) {
  EXPECT_EQ(fused(R"(
    def @main(%x: f32[n, 8], %w: f32[8, 8], %b: f32[8]) -> (f32[?, 8],) {
      %h = add(matmul(%x, %w), %b)
      (add(matmul(mul(%h, sigmoid(%h)), %w), %x),)
    })"),
            (Kernels{"matmul add sigmoid mul", "matmul add"}));
}

TEST(Fuse, MakesOneKernelOfSoftmax) {
  EXPECT_EQ(fused(R"(
    def @main(%x: f32[n, m]) -> (f32[?, ?],) {
      %e = exp(sub(%x, reduce(%x, by=max, axes=[1])))
      (div(%e, reduce(%e, by=add, axes=[1])),)
    })"),
            Kernels{"reduce sub exp reduce div"});
}

TEST(Fuse, FindsAttentionThroughAMaskOfUnrelatedDims) {
  EXPECT_EQ(fused(R"(
    def @main(%q: f32[b, l, 8], %k: f32[b, t, 8], %mask: f32[c, 1, u]) -> (f32[?, ?, 8],) {
      %scores = exp(add(matmul(%q, transpose(%k, permutation=[0, 2, 1])), %mask))
      (matmul(div(%scores, reduce(%scores, by=add, axes=[2])), %k),)
    })"),
            Kernels{"transpose matmul add exp reduce div matmul"});
}

/// The lines that state the stages of the one kernel of `text`. Printed, they read back the same.
std::string stages(const std::string& text) {
  const ir::Module module = passes::fuse(parse(text), true);
  const std::string printed = ir::print(module);
  EXPECT_EQ(ir::print(parse(printed)), printed);
  const size_t first = printed.find("\n  stage ");
  return printed.substr(first, printed.find("\n  %", first) - first);
}

TEST(Fuse, RecordsTheRoleOfEachMember) {
  EXPECT_EQ(stages(program("f32[n, n]", "f32[?, ?]", "(tanh(abs(matmul(neg(%x), %x))),)")), R"(
  stage gemm(%2) producers(%1) epilogue(%3, %4))");
  EXPECT_EQ(stages(program("f32[n]", "f32[?]", "(exp(neg(%x)),)")), R"(
  stage map(%2) producers(%1))");
  EXPECT_EQ(stages(program("f32[n, 4]", "f32[1, 4]", "(reduce(%x, by=add, axes=0),)")), R"(
  stage reduce(%1))");
  EXPECT_EQ(stages(program("f32[n, 4]", "f32[1, 1]", "(reduce(%x, by=add, axes=[0, 1]),)")), R"(
  stage rows(%1))");
}

TEST(Fuse, RecordsAnAttentionsSoftmax) {
  EXPECT_EQ(stages(program("f32[b, t, t]", "f32[?, ?, ?]", R"(
    %s = matmul(%x, %x)
    %sink = f32[] {0}
    %peak = max(reduce(%s, by=max, axes=2), %sink)
    %e = exp(sub(%s, %peak))
    %total = add(reduce(%e, by=add, axes=2), exp(sub(%sink, %peak)))
    (matmul(div(%e, %total), %x),))")),
            R"(
  stage gemm(%1)
  stage rows(%2)
  stage rows(%6) producers(%3, %4, %5)
  stage attention(%11) producers(%7, %8, %9, %10) scores(%1) values(%0) keys[0, d1])"
            " softmax(%1, %2, %6) sink(f32[] {0}) zeros_masked_rows");
}

TEST(Fuse, StoresCostlyWorkThatWouldBeRepeated) {
  EXPECT_EQ(fused(R"(
    def @main(%x: f32[n, m], %row: f32[m]) -> (f32[?, ?], f32[?, ?]) {
      %scaled = tanh(mul(%x, exp(%row)))
      (neg(%scaled), abs(%scaled))
    })"),
            (Kernels{"exp", "mul tanh", "neg", "abs"}));
}

TEST(Fuse, GoesOnBehindADataDependentShape) {
  EXPECT_EQ(fused(R"(
    def @main(%x: f32[n]) -> (f32[?],) {
      %at = match_shape(nonzero(less(%x, f32[] {0}))) : i64[k]
      (exp(neg(gather(%x, %at, follows=[-1], shape=[k]))),)
    })"),
            (Kernels{"less", "nonzero", "gather neg exp"}));
}

TEST(Fuse, SharesKernelsThatDifferOnlyInTheirSymbols) {
  const ir::Module module = passes::fuse(parse(R"(
    def @main(%a: f32[n, 4], %b: f32[m, 4], %c: f32[m, 5]) -> (f32[?, 4], f32[?, 4], f32[?, 5]) {
      (exp(neg(%a)), exp(neg(%b)), exp(neg(%c)))
    })"),
                                         true);
  EXPECT_EQ(kernels_of(module).size(), 3);
  EXPECT_EQ(module.functions.size(), 1 + 2);
}

}  // namespace
}  // namespace supple::testing
