// Checks the simplifier and the prover against plain evaluation, on random dims.

#include <gtest/gtest.h>

#include "shape/dim.h"
#include "shape/random_dims.h"

namespace supple::shape {
namespace {

/// Runs `check` with fresh symbols and points. --gtest_shuffle with --gtest_repeat varies them.
void for_many_seeds(int count, const std::function<void(RandomDims&)>& check) {
  const int first = GTEST_FLAG_GET(shuffle) ? testing::UnitTest::GetInstance()->random_seed() : 0;
  for (int seed = first * count; seed < (first + 1) * count; ++seed) {
    SCOPED_TRACE(str("seed ", seed));
    RandomDims random(seed, /*with_indices=*/seed % 2 == 0);
    for (int i = 0; i < 20; ++i) {
      check(random);
      if (testing::Test::HasFailure()) return;
    }
  }
}

/// Calls `check` with each point at which `sample` is defined, and its value there.
void for_each_value(const Sample& sample, const std::function<void(int, int64_t)>& check) {
  for (int point = 0; point < Sample::kPoints && !testing::Test::HasFailure(); ++point) {
    if (sample.values[point]) check(point, *sample.values[point]);
  }
}

TEST(Property, ConstructorsKeepTheValueWithinTheRange) {
  for_many_seeds(200, [](RandomDims& random) {
    random.observer = [&](const Sample& sample, const std::string& source) {
      for_each_value(sample, [&](int point, int64_t value) {
        EXPECT_EQ(random.evaluate(sample.dim, point), value) << source << " is " << sample.dim;
        EXPECT_LE(sample.dim.range().min, value) << sample.dim;
        EXPECT_GE(sample.dim.range().max, value) << sample.dim;
      });
    };
    random.number(3);
  });
}

TEST(Property, WhatIsProvedHolds) {
  int proved = 0;
  for_many_seeds(200, [&](RandomDims& random) {
    const Sample condition = random.condition(2);
    if (!prove(condition.dim)) return;
    ++proved;
    for_each_value(condition, [&](int, int64_t value) { EXPECT_EQ(value, 1) << condition.dim; });
  });
  EXPECT_GT(proved, 200);
}

TEST(Property, SubstitutionCommutesWithEvaluation) {
  for_many_seeds(100, [](RandomDims& random) {
    const Sample sample = random.number(3), replacement = random.number(1);
    const Dim key = random.symbols()[3].dim;  // The one that may have any value.
    if (str(sample.dim).find("broadcast") != std::string::npos) return;
    const Dim result = substitute(sample.dim, {{key, replacement.dim}});
    for_each_value(sample, [&](int point, int64_t) {
      if (!replacement.values[point]) return;
      const auto value_of = [&](const Dim& symbol) {
        return symbol == key ? *replacement.values[point] : random.value(symbol, point);
      };
      EXPECT_EQ(random.evaluate(result, point), evaluate(sample.dim, value_of))
          << sample.dim << " with " << replacement.dim << " is " << result;
    });
  });
}

TEST(Property, SubstitutingEverySymbolEvaluates) {
  for_many_seeds(50, [](RandomDims& random) {
    const Sample sample = random.number(3);
    for_each_value(sample, [&](int point, int64_t value) {
      Substitution values;
      for (const Dim& symbol : symbols(sample.dim)) values[symbol] = random.value(symbol, point);
      EXPECT_EQ(substitute(sample.dim, values), value) << sample.dim;
    });
  });
}

TEST(Property, CoefficientsSplitOffTheSymbol) {
  for_many_seeds(100, [](RandomDims& random) {
    const Dim dim = random.number(2).dim, symbol = random.symbol().dim;
    const std::optional<Dim> slope = coefficient(dim, symbol);
    if (!slope) {
      EXPECT_TRUE(depends_on(dim, symbol)) << dim;
      return;
    }
    EXPECT_FALSE(depends_on(*slope, symbol)) << dim;
    const auto at = [&](int64_t x) {
      return evaluate(dim, [&](const Dim& s) { return s == symbol ? x : random.value(s, 0); });
    };
    EXPECT_EQ(at(5) - at(2), 3 * random.evaluate(*slope, 0)) << dim << " in " << symbol;
  });
}

TEST(Property, ExactQuotientsMultiplyBack) {
  int found = 0;
  for_many_seeds(100, [&](RandomDims& random) {
    const Sample factor = random.number(2), divisor = random.number(1);
    for (const Sample& dividend : {factor, random.apply(kMultiply, factor, divisor)}) {
      const std::optional<Dim> quotient = exact_quotient(dividend.dim, divisor.dim);
      if (!quotient) continue;
      ++found;
      for_each_value(dividend, [&](int point, int64_t value) {
        EXPECT_EQ(random.evaluate(*quotient, point) * random.evaluate(divisor.dim, point), value)
            << dividend.dim << " by " << divisor.dim;
      });
    }
  });
  EXPECT_GT(found, 1500);
}

}  // namespace
}  // namespace supple::shape
