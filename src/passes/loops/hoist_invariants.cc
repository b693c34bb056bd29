// Loop-invariant work is done in the first trip only.
//
// The loop's function becomes that first trip, and goes on in a copy of itself which takes the
// invariant values as parameters. So each value is still computed where it stood, behind the checks
// that guard it, and not at all if there is no trip. Changes of address stay in the loop, where
// they fuse into their users. Calls, branches and what depends on a matched size are not hoisted.

#include <algorithm>
#include <ranges>

#include "ir/copy.h"
#include "ir/traverse.h"
#include "passes/loops/loop_form.h"
#include "passes/passes.h"

namespace supple::passes {
namespace {

/// The invariant values that the rest of a trip uses and that take work to compute.
std::vector<Var> worth_hoisting(const LoopForm& loop) {
  std::vector<Var> hoisted;
  std::unordered_set<Var> used;
  for (const Var& var : loop.trip().bindings | std::views::reverse) {
    if (loop.is_invariant(var) && !used.contains(var)) continue;
    if (loop.is_invariant(var) && !is_free(var)) {
      hoisted.push_back(var);
    } else {
      for (const Var& operand : free_vars(var)) used.insert(operand);
    }
  }
  return hoisted;
}

/// A copy of `loop` whose trips end in a call of `callee`, with `hoisted` after the arguments.
ir::Block redirected(const ir::Function& function, const LoopForm& loop, ir::Copier copier,
                     const std::string& callee, const std::vector<Var>& hoisted) {
  ir::If branch = loop.branch();
  ir::Call next = loop.next();
  next.function = callee;
  next.arguments = ops::joined(next.arguments, hoisted);
  const Var& old = branch.yes.result;
  branch.yes.result = branch.yes.bindings.back() = ir::make_var(old->type, next, old->origins);
  const Var whole = ir::make_var(function.body.result->type, std::move(branch));
  return copier.copy(ir::Block{{whole}, whole});
}

}  // namespace

ir::Module hoist_invariants(const ir::Module& module) {
  ir::Module result = module;
  for (const auto& [name, function] : module.functions) {
    const auto loop = LoopForm::of(function);
    const std::vector<Var> hoisted = loop ? worth_hoisting(*loop) : std::vector<Var>{};
    if (hoisted.empty()) continue;

    ir::Function rest = function;
    rest.name = ir::Builder(result).unused_function_name(name + "_rest");
    rest.parameters.clear();
    ir::Copier copier;
    for (const Var& var : ops::joined(function.parameters, hoisted)) {
      rest.parameters.push_back(copier.values[var.get()] = ir::make_parameter(var->type));
    }
    copier.skip = [&](const Var& var) { return std::ranges::count(hoisted, var) > 0; };
    rest.body = redirected(function, *loop, copier, rest.name, hoisted);
    result.functions.at(name).body = redirected(function, *loop, {}, rest.name, hoisted);
    result.functions.emplace(rest.name, rest);
  }
  return result;
}

}  // namespace supple::passes
