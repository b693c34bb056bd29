#pragma once

#include <optional>
#include <unordered_set>

#include "passes/rewrite.h"

namespace supple::passes {

/// A function of the form `if condition { ...; tail call of itself } else { ... }`, which is what
/// Loop, Scan and the recurrent operators become.
class LoopForm {
 public:
  static std::optional<LoopForm> of(const ir::Function& function);

  const ir::If& branch() const { return *function_->body.result->as<ir::If>(); }
  const ir::Block& trip() const { return branch().yes; }
  const ir::Call& next() const { return *trip().result->as<ir::Call>(); }

  /// Whether it is the same in all trips: a constant, a parameter that is passed on as it is, or an
  /// operator of a trip that is applied to such.
  bool is_invariant(const Var& var) const;
  bool is_invariant(const Dim& dim) const;
  /// How much `dim` rises from one trip to the next.
  Dim step_of(const Dim& dim) const;
  /// Whether `dim` is known when a trip starts.
  bool uses_only_own_dims(const Dim& dim) const;

 private:
  explicit LoopForm(const ir::Function& function) : function_(&function) {}

  const ir::Function* function_;
  std::unordered_set<Var> values_;
  std::unordered_set<Dim> symbols_;
};

}  // namespace supple::passes
