// The passes that rewrite operators, each with the IR before and after.

#include "passes/rewrite.h"

#include "ir/limits.h"
#include "passes/text.h"

namespace supple::testing {
namespace {

TEST(Simplify, ComposesMovement) {
  expect_pass(passes::simplify, R"(
    def @main(%x: f32[n, 6, 4]) -> (f32[?, 6, 4], f32[?, 24], f32[?, 1, 4]) {
      %back = transpose(transpose(%x, permutation=[1, 2, 0]), permutation=[2, 0, 1])
      %flat = reshape(reshape(%x, shape=[n, 3, 8]), shape=[n, 24])
      %odd = slice(%x, starts=[0, 1, 0], steps=[1, 2, 1], shape=[n, 3, 4])
      %one = slice(%odd, starts=[0, 2, 0], steps=[1, 1, 1], shape=[n, 1, 4])
      (%back, %flat, %one)
    })",
              R"(
    def @main(%x: f32[n, 6, 4]) -> (f32[?, 6, 4], f32[?, 24], f32[?, 1, 4]) {
      %flat = reshape(%x, shape=[n, 24])
      %one = slice(%x, starts=[0, 5, 0], steps=[1, 2, 1], shape=[n, 1, 4])
      (%x, %flat, %one)
    })");
}

TEST(Simplify, ReadsASliceOfAConcatenationFromItsPart) {
  expect_pass(passes::simplify, R"(
    def @main(%a: f32[n], %b: f32[8]) -> (f32[4],) {
      (slice(concat(%a, %b, axis=0), starts=[n + 2], steps=[1], shape=[4]),)
    })",
              R"(
    def @main(%a: f32[n], %b: f32[8]) -> (f32[4],) {
      (slice(%b, starts=[2], steps=[1], shape=[4]),)
    })");
}

TEST(Simplify, KeepsWhatChangesZerosOrRounding) {
  expect_unchanged(passes::simplify, R"(
    def @main(%x: f32[n]) -> (f32[?], f32[?], f32[?]) {
      %narrowed = cast(cast(%x, dtype=f16), dtype=f32)
      (add(%x, f32[] {0}), mul(%x, f32[] {0}), %narrowed)
    })");
}

TEST(Simplify, TakesABranchThatACheckDecides) {
  expect_pass(passes::simplify, R"(
    def @main(%x: f32[n]) -> (f32[?],) {
      %k = from_dims(values=[n], shape=[], dtype=i64)
      match_values(%k) : [k]
      %y = if k == n { neg(%x) } else { abs(%x) }
      (%y,)
    })",
              R"(
    def @main(%x: f32[n]) -> (f32[?],) {
      (neg(%x),)
    })");
}

TEST(Passes, KeepTheBindingsThatTheyDoNotChange) {
  const ir::Module before = parse(R"(
    def @main(%x: f32[n]) -> (f32[?],) {
      %kept = if n >= 2 { tanh(%x) } else { neg(%x) }
      %unused = abs(%kept)
      %twice = add(mul(exp(%kept), f32[] {1}), exp(%kept))
      (%twice,)
    })");
  const ir::Var branch = bindings_of<ir::If>(before).at(0);
  for (const auto pass :
       {passes::simplify, passes::eliminate_common_subexpressions, passes::eliminate_dead_code}) {
    const ir::Module after = pass(before);
    EXPECT_NE(canonical(after), canonical(before));
    EXPECT_EQ(bindings_of<ir::If>(after).at(0), branch);
  }
}

TEST(Rewrite, DoesNotBlameTheModelForARulesMistake) {
  const ir::Module module = parse(program("f32[6]", "f32[6]", "(neg(%x),)"));
  const auto mistaken = [](const passes::Application& app) {
    return reshape(app.operands[0], {5});
  };
  static_assert(!std::is_base_of_v<Error, dmlc::Error>);
  EXPECT_THROW(passes::rewrite(module, mistaken), dmlc::Error);
}

TEST(Rewrite, MakesAFailureOfWhatTheModelCanOnlyFailAt) {
  const ir::Module module = passes::simplify(parse(program("f32[6]", "f32[?]", R"(
    match_values(i64[] {5}) : [k in [0, 9]]
    (reshape(%x, shape=[k]),))")));
  EXPECT_EQ(bindings_of<ir::Fail>(module).size(), 1);
}

TEST(Rewrite, KeepsAnOperatorWhoseOtherFormHasTooManyAxes) {
  const auto widen = [](const passes::Application& app) {
    return reshape(app.apply(), Shape(ir::kMaxRank + 1, 1));
  };
  expect_unchanged([&](const ir::Module& module) { return passes::rewrite(module, widen); },
                   program("f32[1]", "f32[1]", "(neg(%x),)"));
}

TEST(Simplify, KeepsReshapesThatCannotBothSucceed) {
  expect_unchanged(passes::simplify, R"(
    def @main(%x: f32[6], %y: f32[n, m]) -> (f32[5],) {
      (reshape(reshape(%x, shape=[n, m]), shape=[5]),)
    })");
}

TEST(CommonSubexpressions, ReachIntoBranchesButNotOutOfThem) {
  expect_pass(passes::eliminate_common_subexpressions, R"(
    def @main(%x: f32[n]) -> (f32[?], f32[?]) {
      %a = add(%x, f32[] {2})
      %y = if n == 1 { exp(add(%x, f32[] {2})) } else { neg(%x) }
      (mul(%a, %y), neg(%x))
    })",
              R"(
    def @main(%x: f32[n]) -> (f32[?], f32[?]) {
      %a = add(%x, f32[] {2})
      %y = if n == 1 { exp(%a) } else { neg(%x) }
      (mul(%a, %y), neg(%x))
    })");
}

TEST(DeadCode, KeepsChecksAndDropsUnreachableFunctions) {
  const ir::Module module = passes::eliminate_dead_code(parse(R"(
    def @unused(%x: f32[2]) -> f32[2] { neg(%x) }
    def @main(%a: f32[n], %b: f32[m]) -> (f32[?],) {
      %dead = add(%a, %b)
      (%a,)
    })"));
  EXPECT_EQ(module.functions.size(), 1);
  EXPECT_TRUE(bindings_of<ir::Apply>(module).empty());
  EXPECT_EQ(bindings_of<ir::Require>(module).size(), 1);
}

TEST(Layout, CancelsTransposesAroundWhatDoesNotCare) {
  expect_pass(passes::propagate_layout, R"(
    def @main(%x: f32[n, 5, 3]) -> (f32[?, 1, 6],) {
      %t = transpose(%x, permutation=[0, 2, 1])
      %joined = concat(%t, neg(%t), axis=1)
      %total = reduce(%joined, by=add, axes=[2])
      (transpose(%total, permutation=[0, 2, 1]),)
    })",
              R"(
    def @main(%x: f32[n, 5, 3]) -> (f32[?, 1, 6],) {
      (reduce(concat(%x, neg(%x), axis=2), by=add, axes=[1]),)
    })");
}

TEST(Layout, MovesAReshapeOnlyIfItsAxesStayNeighbours) {
  expect_pass(passes::propagate_layout, R"(
    def @main(%x: f32[h, w, 6]) -> (f32[2, 3, ?],) {
      (reshape(transpose(%x, permutation=[2, 0, 1]), shape=[2, 3, h * w]),)
    })",
              R"(
    def @main(%x: f32[h, w, 6]) -> (f32[2, 3, ?],) {
      (transpose(reshape(%x, shape=[h * w, 2, 3]), permutation=[1, 2, 0]),)
    })");
  expect_unchanged(passes::propagate_layout, R"(
    def @main(%x: f32[h, w, 6]) -> (f32[?, ?],) {
      (reshape(transpose(%x, permutation=[2, 0, 1]), shape=[6 * h, w]),)
    })");
}

TEST(FoldConstants, EvaluatesOnlyWhatIsUsedAndNotABroadcast) {
  int evaluated = 0;
  const auto evaluate = [&](const ir::Module& module) {
    evaluated = static_cast<int>(module.outputs.size());
    const ir::TensorType type{DType::I64, {1000}};
    return std::vector{ir::make_var(type, ir::Constant{ir::allocate_constant(8000)})};
  };
  const ir::Module module = passes::eliminate_dead_code(passes::fold_constants(parse(R"(
    def @main(%x: i64[3, 1000]) -> (i64[3, 1000],) {
      %i = iota(shape=[1000], axis=0)
      (add(%x, broadcast(mul(%i, neg(%i)), shape=[3, 1000])),)
    })"),
                                                                               evaluate));
  EXPECT_EQ(evaluated, 1);
  EXPECT_EQ(kernels_of(passes::fuse(module, true)), std::vector<std::string>{"broadcast add"});
}

TEST(ConcatenateInPlace, SharesOneTensorAlongAChain) {
  expect_pass([](const ir::Module& module) { return passes::concatenate_in_place(module, false); },
              R"(
    def @main(%x: f32[n, 16]) -> (f32[?, 64],) {
      %first = concat(%x, neg(%x), axis=1)
      (concat(%first, exp(%first), axis=1),)
    })",
              R"(
    def @main(%x: f32[n, 16]) -> (f32[?, 64],) {
      %negated = neg(%x)
      %a = insert(empty(shape=[n, 64], dtype=f32), %x, starts=[0, 0])
      %b = insert(%a, %negated, starts=[0, 16])
      %first = slice(%b, starts=[0, 0], steps=[1, 1], shape=[n, 32])
      (insert(%b, exp(%first), starts=[0, 32]),)
    })");
}

}  // namespace
}  // namespace supple::testing
