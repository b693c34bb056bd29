#pragma once

#include <unordered_set>

#include "shape/dim.h"

namespace supple::report {

/// Takes out of formulas the clamps that only keep a value of the run from overflowing. They lie
/// beyond the length of any axis, so a formula gives the same sizes without them.
class Guards {
 public:
  Dim without(const Dim& dim);

 private:
  void find(const Dim& dim);

  std::unordered_set<Dim> seen_;
  shape::Substitution unguarded_;
};

}  // namespace supple::report
