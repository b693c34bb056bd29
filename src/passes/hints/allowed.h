#pragma once

#include <string>
#include <vector>

#include "shape/dim.h"

namespace supple::passes {

/// A set of sizes: those in `range` that leave one of `remainders` when divided by `period`, and
/// the few smaller ones in `also`.
struct Allowed {
  shape::Range range;
  int64_t period = 1;
  std::vector<int64_t> remainders = {0};
  std::vector<int64_t> also = {};
  /// If not, the set holds all the sizes that were asked for, and others.
  bool is_exact = true;

  shape::Range hull() const { return {also.empty() ? range.min : also.front(), range.max}; }
  /// What follows "must be", such as "a multiple of 8: 8, 16, 24, ...". It leaves out limits that
  /// no real tensor comes near, and is empty if that leaves nothing to say.
  std::string in_words() const;
};

/// The values in `range` at which all `conditions` hold. Every symbol in them stands for that
/// value.
Allowed solve(const Shape& conditions, shape::Range range);

}  // namespace supple::passes
