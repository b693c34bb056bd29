#pragma once

#include <algorithm>
#include <array>
#include <optional>
#include <random>
#include <vector>

#include "shape/dim.h"

namespace supple::shape {

/// A dim, and what plain integer arithmetic gives for it at each of some points.
struct Sample {
  static constexpr int kPoints = 24;

  Dim dim;
  /// Nothing where an index has no value, operands do not broadcast, or a number gets too large.
  std::array<std::optional<int64_t>, kPoints> values;
};

/// A constructor of dims, and its meaning.
struct Operation {
  const char* name;
  Dim (*build)(const Dim&, const Dim&);
  int64_t (*compute)(int64_t, int64_t);
  bool (*is_defined)(int64_t, int64_t) = [](int64_t, int64_t) { return true; };
};

inline int64_t floor_divide(int64_t x, int64_t y) {
  return y == 0 ? 0 : x / y - (x % y != 0 && (x < 0) != (y < 0));
}

using I = int64_t;
inline const Operation kAdd{"+", operator+, [](I x, I y) { return x + y; }};
inline const Operation kMultiply{"*", operator*, [](I x, I y) { return x * y; }};
inline const Operation kDivide{"/", operator/, floor_divide};
inline const Operation kModulo{"%", operator%, [](I x, I y) { return x - y * floor_divide(x, y); }};

inline const std::vector<Operation> kArithmetic = {
    kAdd,
    kAdd,
    kMultiply,
    kDivide,
    kModulo,
    {"-", operator-, [](I x, I y) { return x - y; }},
    {"min", min, [](I x, I y) { return std::min(x, y); }},
    {"max", max, [](I x, I y) { return std::max(x, y); }},
};
inline const std::vector<Operation> kRareArithmetic = {
    {"trunc_div", trunc_div, [](I x, I y) { return y == 0 ? 0 : x / y; }},
    {"ceil_div", ceil_div, [](I x, I y) { return -floor_divide(-x, y); },
     [](I, I y) { return y > 0; }},
    {"round_up", round_up, [](I x, I y) { return -floor_divide(-x, y) * y; },
     [](I, I y) { return y > 0; }},
    {"broadcast", broadcast, [](I x, I y) { return x == 1 ? y : x; },
     [](I x, I y) { return x == y || x == 1 || y == 1; }},
};
inline const std::vector<Operation> kComparisons = {
    {"eq", eq, [](I x, I y) -> I { return x == y; }},
    {"ne", ne, [](I x, I y) -> I { return x != y; }},
    {"lt", lt, [](I x, I y) -> I { return x < y; }},
    {"le", le, [](I x, I y) -> I { return x <= y; }},
    {"gt", gt, [](I x, I y) -> I { return x > y; }},
    {"ge", ge, [](I x, I y) -> I { return x >= y; }},
};
inline const std::vector<Operation> kConnectives = {
    {"both", both, [](I x, I y) { return x & y; }},
    {"either", either, [](I x, I y) { return x | y; }},
    {"negate", [](const Dim& x, const Dim&) { return negate(x); }, [](I x, I) { return 1 - x; }},
};

/// Makes random dims over a few symbols. Their values are small, so that zeros and ties are common.
class RandomDims {
 public:
  RandomDims(unsigned seed, bool with_indices) : random_(seed) {
    const Sample a = add_symbol("a", {0, kMaxExtent}), b = add_symbol("b", {0, kMaxExtent});
    add_symbol("p", {1, kMaxExtent});
    add_symbol("v", {});
    add_symbol("c", {0, 1});
    if (!with_indices) return;
    add_index("i", a);
    add_index("j", apply(kAdd, a, b));
    add_index("k", constant(4));
    add_index("m", apply(kMultiply, a, b));
    add_index("t", apply(kDivide, apply(kAdd, b, constant(3)), constant(4)));
  }

  const std::vector<Sample>& symbols() const { return symbols_; }
  const Sample& symbol() { return pick(symbols_); }
  /// Sees each result, with the operation that made it.
  std::function<void(const Sample&, const std::string&)> observer;

  Sample number(int depth) {
    if (depth == 0 || between(0, 7) == 0) return leaf();
    switch (between(0, 11)) {
      case 0:
        return condition(depth - 1);
      case 1:
        return choice(depth - 1);
      case 2:
        return combine(pick(kRareArithmetic), depth - 1);
      case 3:
      case 4:
        return digits(depth - 1);
      default:
        return combine(pick(kArithmetic), depth - 1);
    }
  }

  Sample condition(int depth) {
    if (depth == 0 || between(0, 2) > 0) return combine(pick(kComparisons), depth);
    const Sample first = condition(depth - 1);
    return apply(pick(kConnectives), first, condition(depth - 1));
  }

  /// The value of `symbol` at a point, or 0 where it has none.
  int64_t value(const Dim& symbol, int point) const {
    return std::ranges::find(symbols_, symbol, &Sample::dim)->values[point].value_or(0);
  }
  int64_t evaluate(const Dim& dim, int point) const {
    return shape::evaluate(dim, [&](const Dim& symbol) { return value(symbol, point); });
  }

  Sample apply(const Operation& operation, const Sample& a, const Sample& b) const {
    Sample result{operation.build(a.dim, b.dim), {}};
    for (int i = 0; i < Sample::kPoints; ++i) {
      const auto &x = a.values[i], &y = b.values[i];
      if (!x || !y || !operation.is_defined(*x, *y)) continue;
      if (const int64_t z = operation.compute(*x, *y); std::abs(z) < 100000) result.values[i] = z;
    }
    if (observer) observer(result, str(operation.name, " of ", a.dim, " and ", b.dim));
    return result;
  }

 private:
  int64_t between(int64_t low, int64_t high) {
    return low + static_cast<int64_t>(random_() % (high - low + 1));
  }

  template <typename T>
  const T& pick(const std::vector<T>& items) {
    return items[random_() % items.size()];
  }

  static Sample constant(int64_t value) {
    Sample sample{value, {}};
    sample.values.fill(value);
    return sample;
  }

  Sample add_symbol(const char* name, Range range) {
    Sample sample{Dim::symbol(name, range), {}};
    for (auto& value : sample.values) {
      const int64_t reach = between(0, 1) == 0 ? 2 : 13;
      value = between(std::max(range.min, -reach), std::min(range.max, reach));
    }
    return symbols_.emplace_back(sample);
  }

  void add_index(const char* name, const Sample& extent) {
    Sample sample{Dim::index(name, extent.dim), {}};
    for (int i = 0; i < Sample::kPoints; ++i) {
      const int64_t last = *extent.values[i] - 1;
      if (last >= 0) sample.values[i] = i % 3 == 0 ? last : between(0, last);
    }
    symbols_.push_back(sample);
  }

  Sample leaf() {
    static const std::vector<int64_t> kConstants = {-4, -2, -1, 0, 0, 1, 1, 2, 2, 3, 4, 4, 6, 8};
    return between(0, 2) == 0 ? constant(pick(kConstants)) : symbol();
  }

  Sample combine(const Operation& operation, int depth) {
    const Sample first = number(depth);
    return apply(operation, first, number(between(0, 1) == 0 ? depth : 0));
  }

  /// The shapes of index arithmetic, which independent operands would seldom take.
  Sample digits(int depth) {
    const Sample x = number(depth), y = number(between(0, 1)), z = leaf();
    const Sample wide = apply(kMultiply, y, z);
    const Operation& divide = between(0, 1) == 0 ? kDivide : kModulo;
    switch (between(0, 3)) {
      case 0: {
        const Sample offset = apply(kAdd, apply(kMultiply, x, y), leaf());
        return apply(divide, offset, between(0, 1) == 0 ? y : wide);
      }
      case 1:
        return apply(divide, apply(kModulo, x, wide), y);
      default: {
        Sample upper = apply(kDivide, x, y);
        if (between(0, 1) == 0) upper = apply(divide, upper, z);
        return apply(kAdd, apply(kMultiply, upper, y), apply(kModulo, x, y));
      }
    }
  }

  /// A select, half of the time in the form that Reshape gives it.
  Sample choice(int depth) {
    const Sample yes = number(depth), no = number(depth);
    const Sample test =
        between(0, 1) == 0 ? condition(depth) : apply(kComparisons[0], no, constant(0));
    Sample result{select(test.dim, yes.dim, no.dim), {}};
    for (int i = 0; i < Sample::kPoints; ++i) {
      if (!test.values[i] || !yes.values[i] || !no.values[i]) continue;
      result.values[i] = *test.values[i] != 0 ? yes.values[i] : no.values[i];
    }
    if (observer) observer(result, str("select of ", Shape{test.dim, yes.dim, no.dim}));
    return result;
  }

  std::mt19937 random_;
  std::vector<Sample> symbols_;
};

}  // namespace supple::shape
