#pragma once

#include <cstdint>
#include <unordered_set>

#include "shape/dim.h"

namespace supple::ir {

/// What checks and branch conditions have established at one point of a program.
class Facts {
 public:
  /// When it ends, its condition and all that was assumed since are forgotten.
  class Scope {
   public:
    explicit Scope(Facts& facts);
    Scope(Facts& facts, const Dim& condition);
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;
    ~Scope();

    /// What it has assumed outlasts it after all.
    void keep() { conditions_ = equalities_ = SIZE_MAX; }

   private:
    Facts& facts_;
    size_t conditions_, equalities_;  ///< How many there were before.
  };

  void assume(const Dim& condition);

  /// `dim` with each established equality used from its more complex side to its simpler one.
  Dim simplify(const Dim& dim) const;
  bool implies(const Dim& condition) const;

 private:
  void solve(const Dim& zero);
  void equate(const Dim& atom, const Dim& value);

  std::unordered_set<Dim> conditions_;
  shape::Substitution equalities_;
  Shape condition_order_, equality_order_;  ///< The keys of those two, oldest first.
  mutable shape::Substitution simplified_;  ///< The answers since `equalities_` last changed.
};

}  // namespace supple::ir
