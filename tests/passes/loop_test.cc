// The passes that move work out of loops, and the one that merges products.

#include "passes/text.h"

namespace supple::testing {
namespace {

ir::Module tidied(const ir::Module& module) {
  ir::Module result = passes::eliminate_dead_code(module);
  ir::verify(result);
  return result;
}

std::string operators_of(const ir::Module& module, const std::string& function) {
  std::string names;
  for (const ir::Var& var : bindings_of<ir::Apply>(module, function)) {
    names += (names.empty() ? "" : " ") + var->as<ir::Apply>()->op->name;
  }
  return names;
}

/// A loop whose trip adds `term` to its state, and collects the states.
ir::Module loop_adding(const std::string& term, const std::string& next_weights = "%w") {
  return parse(R"(
    def @loop[i, n](%h: f32[1, 4], %all: seq<f32[1, 4]>, %x: f32[n, 4], %w: f32[4, 4])
        -> (f32[1, 4], seq<f32[1, 4]>) {
      if i < n {
        %next = add(%h, )" +
               term + R"()
        @loop[i + 1, n](%next, sequence_append(%all, %next), %x, )" +
               next_weights + R"()
      } else { (%h, %all) }
    }
    def @main(%x: f32[n, 4], %w: f32[4, 4]) -> (f32[?, 4],) {
      (sequence_concat(@loop[0, n](f32[1, 4] {0}, sequence_make(), %x, %w).1, dims=[0, 0]),)
    })");
}

std::string projection(const std::string& row) {
  return "matmul(slice(%x, starts=[" + row + ", 0], steps=[1, 1], shape=[1, 4]), %w)";
}

TEST(HoistInvariants, LeavesThemToTheFirstTrip) {
  const std::string term = "slice(exp(%w), starts=[0, 0], steps=[1, 1], shape=[1, 4])";
  const ir::Module module = tidied(passes::hoist_invariants(loop_adding(term)));
  EXPECT_EQ(operators_of(module, "loop"), "exp slice add");
  EXPECT_EQ(operators_of(module, "loop_rest"), "slice add");
  EXPECT_EQ(tidied(passes::hoist_invariants(loop_adding(term, "neg(%w)"))).functions.size(), 2);
}

TEST(BatchProjections, TakesRowsThatFollowTheTripEitherWay) {
  for (const char* row : {"i", "n - 1 - i"}) {
    const ir::Module module = tidied(passes::batch_projections(loop_adding(projection(row))));
    EXPECT_EQ(operators_of(module, "loop_batched"), "slice reshape add slice reshape matmul");
  }
  for (const ir::Module& module :
       {loop_adding(projection("i // 2")), loop_adding(projection("i"), "neg(%w)")}) {
    EXPECT_FALSE(passes::batch_projections(module).functions.contains("loop_batched"));
  }
}

TEST(ReserveSequences, TellsTheAppendHowManyTripsRemain) {
  const ir::Module module = tidied(passes::reserve_sequences(loop_adding("%h")));
  const Shape& dims = module.functions.at("loop").dims;
  EXPECT_EQ(bindings_of<ir::Builtin>(module, "loop").at(0)->as<ir::Builtin>()->dims,
            Shape{dims[1] - dims[0]});
}

TEST(MergeSiblingProducts, JoinsThoseThatAreOnlyRearranged) {
  const ir::Module module = tidied(passes::merge_sibling_products(parse(R"(
    def @main(%x: f32[n, 2]) -> (f32[2, ?], f32[2, ?], f32[?, 2]) {
      %q = add(matmul(%x, f32[2, 2] {1, 2, 3, 4}), f32[2] {1, 2})
      %gate = exp(matmul(%x, f32[2, 2] {9}))
      %k = matmul(%x, f32[2, 2] {5, 6, 7, 8})
      (transpose(%q, permutation=[1, 0]), transpose(%k, permutation=[1, 0]), %gate)
    })")));
  EXPECT_EQ(operators_of(module, "main"), "matmul add slice matmul exp slice transpose transpose");
}

}  // namespace
}  // namespace supple::testing
