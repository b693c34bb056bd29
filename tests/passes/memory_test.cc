// Explicit allocation, the memory plan, shape functions and kills.

#include "passes/text.h"

namespace supple::testing {
namespace {

ir::Module planned(const std::string& text) {
  ir::Module module =
      passes::plan_memory(passes::make_allocation_explicit(passes::fuse(parse(text), false)));
  ir::verify(module);
  return module;
}

ir::Module lowered(const std::string& text) {
  ir::Module module = passes::insert_kills(passes::gather_shape_functions(planned(text)));
  ir::verify(module);
  return module;
}

/// The size of each storage, with every symbol at `size`.
std::vector<int64_t> storage_bytes(const ir::Module& module, int64_t size) {
  std::unordered_map<Dim, int64_t> offsets;
  const auto value_of = [&](const Dim& symbol) {
    return offsets.contains(symbol) ? offsets[symbol] : size;
  };
  for (const ir::Var& var : bindings_of<ir::ShapeFunction>(module)) {
    for (const auto& [symbol, value] : var->as<ir::ShapeFunction>()->outputs) {
      offsets.emplace(symbol, evaluate(value, value_of));
    }
  }
  std::vector<int64_t> sizes;
  for (const ir::Var& var : bindings_of<ir::AllocStorage>(module)) {
    sizes.push_back(evaluate(var->as<ir::AllocStorage>()->bytes, value_of));
  }
  return sizes;
}

TEST(PlanMemory, AChainTakesRoomForTwoAndItsResultItsOwnStorage) {
  const ir::Module module = planned(R"(
    def @main(%x: f32[n]) -> (f32[?],) { (neg(abs(exp(neg(abs(%x))))),) })");
  EXPECT_EQ(storage_bytes(module, 160), (std::vector<int64_t>{2 * 640, 640}));
}

TEST(PlanMemory, ATensorLiesAboveTheLargestBelowItAtEverySize) {
  const ir::Module module = planned(R"(
    def @main(%x: f32[n]) -> (f32[1],) {
      %a = reduce(neg(%x), by=add, axes=[0])
      (reduce(broadcast(%a, shape=[64]), by=add, axes=[0]),)
    })");
  EXPECT_EQ(storage_bytes(module, 16)[0], 256 + 64);
  EXPECT_EQ(storage_bytes(module, 160)[0], 640 + 64);
}

TEST(PlanMemory, NothingIsWrittenOverWhatABranchCanReturn) {
  const ir::Module module = planned(R"(
    def @main(%x: f32[n]) -> (f32[?],) {
      %kept = exp(neg(abs(%x)))
      %chosen = if n >= 9 { %kept } else { %x }
      (add(%chosen, neg(abs(%x))),)
    })");
  EXPECT_EQ(storage_bytes(module, 16), (std::vector<int64_t>{192, 64}));
}

TEST(ShapeFunctions, OneForEachRegionOfEachKind) {
  const ir::Module module = lowered(R"(
    def @main(%x: bool[n], %k: i64[]) -> (i64[?], i64[?]) {
      %at = neg(nonzero(not(%x)))
      match_values(%k) : [k]
      require(k >= 0, "a negative length")
      (%at, iota(shape=[max(k, 0)], axis=0))
    })");
  std::vector<ir::ShapeKind> kinds;
  for (const ir::Var& var : bindings_of<ir::ShapeFunction>(module))
    kinds.push_back(var->as<ir::ShapeFunction>()->kind);
  using enum ir::ShapeKind;
  EXPECT_EQ(kinds, (std::vector{DataIndependent, UpperBound, DataDependent}));
  EXPECT_TRUE(bindings_of<ir::Require>(module).empty());
}

TEST(ShapeFunctions, ACheckStaysInItsBranch) {
  const ir::Module module = lowered(R"(
    def @main(%a: f32[n], %b: f32[m]) -> (f32[?],) {
      (if n >= 9 { add(%a, %b) } else { %a },)
    })");
  const auto functions = bindings_of<ir::ShapeFunction>(module);
  ASSERT_EQ(functions.size(), 2);
  EXPECT_TRUE(functions[0]->as<ir::ShapeFunction>()->checks.empty());
  EXPECT_EQ(functions[1]->as<ir::ShapeFunction>()->checks.size(), 1);
}

TEST(Kills, LeaveATailCallLast) {
  const ir::Module module = lowered(R"(
    def @repeat[i](%x: f32[4]) -> f32[4] {
      if i == 0 { %x } else { @repeat[i - 1](neg(abs(%x))) }
    }
    def @main(%x: f32[4]) -> (f32[4],) { (@repeat[3](%x),) })");
  const ir::Block& arm = bindings_of<ir::If>(module, "repeat").at(0)->as<ir::If>()->no;
  EXPECT_EQ(arm.bindings.back(), arm.result);
  EXPECT_TRUE(arm.result->as<ir::Call>());
  const auto kills = bindings_of<ir::Kill>(module, "repeat");
  ASSERT_EQ(kills.size(), 2);
  EXPECT_EQ(kills[0]->as<ir::Kill>()->values, module.functions.at("repeat").parameters);
}

}  // namespace
}  // namespace supple::testing
