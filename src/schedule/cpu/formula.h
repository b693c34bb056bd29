#pragma once

#include "schedule/cpu/long_sums.h"
#include "schedule/cpu/loops.h"

namespace supple::schedule::cpu {

/// An axis this short leaves most lanes idle, and a step this short is taken by shuffles.
inline constexpr int64_t kShortAxis = 4;

/// Which element of a kernel's value to store, for each value of the symbols. Neighbouring axes
/// that it cannot tell apart are merged, and one whose positions it divides is split.
class Formula {
 public:
  Formula(const Kernel& kernel, Sums sums);

  Formula with(const shape::Substitution& positions) const;
  /// Takes an axis out of `symbols` and `extents`.
  std::pair<Dim, Dim> take(size_t axis);

  int64_t contiguous_loads(size_t axis) const {
    return schedule::contiguous_loads(element, symbols[axis]);
  }
  /// Whether every load moves on by at most `most` elements, and never back, along `symbol`.
  bool has_steps_up_to(const Dim& symbol, int64_t most) const;
  /// How many loads would take a vector along `axis` lane by lane.
  int64_t gathers(size_t axis) const;
  /// The nodes of `element`.
  int64_t size() const;

  Shape symbols;
  Shape extents;
  Expr element;
  Shape index;  ///< An axis that others are merged into runs on beyond its end.

 private:
  void try_splitting(size_t axis);
  void try_merging(size_t inner, const Dim& address);
};

/// Where a formula's checks for the ends of an axis all pass, as inside a padded image.
struct Interior {
  Dim begin, end;
  Expr element;  ///< Without those checks.
};

/// Along `column`, of `extent`. Nothing if `element` has no such checks.
std::optional<Interior> interior_of(const Expr& element, const Dim& column, const Dim& extent);

}  // namespace supple::schedule::cpu
