#include "passes/values.h"

#include <algorithm>

#include <numeric>
#include "ir/traverse.h"
#include "ir/value_map.h"
#include "ops/family.h"

namespace supple::passes {

ir::ValueMap<const ir::Node*, int> count_uses(const ir::Module& module) {
  ir::ValueMap<const ir::Node*, int> uses;
  for (const auto& [name, function] : module.functions) {
    ++uses[function.body.result.get()];
    for_each_binding(function.body, [&](const Var& var) {
      for (const Var& operand : operands(var->expr)) ++uses[operand.get()];
      for (const ir::Block* block : blocks(var->expr)) ++uses[block->result.get()];
    });
  }
  return uses;
}

std::optional<double> scalar_value(const Var& var) {
  if (!var->as<ir::Constant>() || product(var->tensor().shape) != Dim(1)) return std::nullopt;
  const auto values = ops::constant_values(var).value_or(std::vector<ops::Scalar>(1));
  return std::visit([](auto value) { return static_cast<double>(value); }, values[0]);
}

bool is_free(const Var& var) {
  const ir::Apply& apply = *var->as<ir::Apply>();
  if (const auto moved = ops::kTranspose.match(var))
    return ops::keeps_last_axis(moved->permutation);
  return ops::definition(apply).cost == 0 && apply.op->is_pure;
}

bool is_plain_constant(const Var& var) {
  constexpr int kMostSteps = 4;
  return is_near_constants(var, kMostSteps, [](const Var& step) {
    return is_free(step) || ops::is_any_of(step, {ops::kTranspose, ops::kCast});
  });
}

bool Constants::contains(const Var& root) {
  // Depth first, on a stack of its own: chains of operators can be very long.
  std::vector<Var> pending{root};
  while (!pending.empty()) {
    const Var var = pending.back();
    const auto* apply = var->as<ir::Apply>();
    bool is_constant = var->as<ir::Constant>() != nullptr;
    if (apply && apply->op->is_pure && !known_.contains(var) && are_constant(var->tensor().shape) &&
        are_constant(used_dims(var->expr))) {
      const auto open = std::ranges::find_if(apply->operands, [&](const Var& operand) {
        const auto found = known_.find(operand);
        return found == known_.end() || !found->second;
      });
      is_constant = open == apply->operands.end();
      if (!is_constant && !known_.contains(*open)) {
        pending.push_back(*open);
        continue;
      }
    }
    known_.emplace(var, is_constant);
    pending.pop_back();
  }
  return known_.at(root);
}

bool changes_layout(const Var& var, bool to_last) {
  const auto moved = ops::kTranspose.match(var);
  if (!moved) return false;
  ops::Axes order(moved->permutation.size());
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin() + 1, to_last ? order.begin() + 2 : order.end() - 1, order.end());
  return moved->permutation == order;
}

}  // namespace supple::passes
