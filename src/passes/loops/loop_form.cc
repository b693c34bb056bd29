#include "passes/loops/loop_form.h"

#include <algorithm>

#include "ir/traverse.h"

namespace supple::passes {

std::optional<LoopForm> LoopForm::of(const ir::Function& function) {
  const auto* branch = function.body.result->as<ir::If>();
  if (function.body.bindings.size() != 1 || !branch) return std::nullopt;
  const auto* next = branch->yes.result->as<ir::Call>();
  if (!next || next->function != function.name || branch->yes.bindings.empty() ||
      branch->yes.bindings.back() != branch->yes.result) {
    return std::nullopt;
  }
  LoopForm loop(function);
  for (size_t i = 0; i < function.dims.size(); ++i) {
    if (next->dims[i] == function.dims[i]) loop.symbols_.insert(function.dims[i]);
  }
  const auto is_invariant = [&](const auto& each) { return loop.is_invariant(each); };
  for (size_t i = 0; i < function.parameters.size(); ++i) {
    const Var& parameter = function.parameters[i];
    if (next->arguments[i] == parameter &&
        std::ranges::all_of(dims_of(parameter->type), is_invariant)) {
      loop.values_.insert(parameter);
    }
  }
  for (const Var& var : loop.trip().bindings) {
    const auto* apply = var->as<ir::Apply>();
    if (apply && apply->op->is_pure && std::ranges::all_of(apply->operands, is_invariant) &&
        std::ranges::all_of(ops::joined(used_dims(var->expr), dims_of(var->type)), is_invariant)) {
      loop.values_.insert(var);
    }
  }
  return loop;
}

bool LoopForm::is_invariant(const Var& var) const {
  return var->as<ir::Constant>() || values_.contains(var);
}

bool LoopForm::is_invariant(const Dim& dim) const {
  return std::ranges::all_of(symbols(dim), [&](const Dim& s) { return symbols_.contains(s); });
}

Dim LoopForm::step_of(const Dim& dim) const {
  shape::Substitution later;
  for (size_t i = 0; i < function_->dims.size(); ++i) later[function_->dims[i]] = next().dims[i];
  return substitute(dim, later) - dim;
}

bool LoopForm::uses_only_own_dims(const Dim& dim) const {
  return std::ranges::all_of(
      symbols(dim), [&](const Dim& s) { return std::ranges::count(function_->dims, s) > 0; });
}

}  // namespace supple::passes
