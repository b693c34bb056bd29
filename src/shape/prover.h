#pragma once

#include <initializer_list>
#include <vector>

#include "shape/dim.h"
#include "shape/polynomial.h"

namespace supple::shape {

/// Proves inequalities. It removes one atom at a time, replacing it by the bound that is worst for
/// the goal, until intervals settle what is left. False always means "not known".
class Prover {
 public:
  /// The number of goals that one question may visit. Every constructor asks some, so it is small.
  static constexpr int kUsualEffort = 40;

  /// The indices that occur in `context` show that their extents are at least 1.
  Prover(std::initializer_list<Dim> context, int effort = kUsualEffort);

  bool non_negative(const Polynomial& goal);
  bool non_zero(const Polynomial& goal);
  /// Whether 0 <= value < limit.
  bool below(const Polynomial& value, const Polynomial& limit);

 private:
  /// The goal slope * atom + rest >= 0.
  struct Line {
    Dim atom;
    Polynomial slope, rest;
    bool rising;  ///< The slope is at least 0. Otherwise it is at most 0.

    Polynomial at(const Polynomial& value) const { return slope * value + rest; }
  };

  bool holds(const Polynomial& goal);
  bool holds_by_extent(const Polynomial& goal);
  bool holds_by_definition(const Line& line);
  bool holds_for_quotient(const Line& line);
  bool holds_for_remainder(const Line& line);
  bool holds_for_select(const Line& line);
  bool holds_by_range(const Line& line);
  const std::vector<Polynomial>& extents();

  std::vector<Dim> unread_context_;
  std::vector<Polynomial> extents_;
  int effort_;
  int steps_left_ = 0;
};

}  // namespace supple::shape
