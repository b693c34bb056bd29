#pragma once

#include <unordered_set>

#include "shape/dim.h"

namespace supple::ir {

/// What checks and branch conditions have established at one point of a program.
class Facts {
 public:
  void assume(const Dim& condition);

  /// `dim` with each established equality used from its more complex side to its simpler one.
  Dim simplify(const Dim& dim) const;
  bool implies(const Dim& condition) const;

 private:
  void solve(const Dim& zero);

  std::unordered_set<Dim> conditions_;
  shape::Substitution equalities_;
};

}  // namespace supple::ir
