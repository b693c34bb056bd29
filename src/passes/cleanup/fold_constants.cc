// Constant folding for what is too large to interpret.
//
// Everything that depends on constants alone is copied into one module, which is compiled for this
// machine and run once. A broadcast is not folded for its own sake, nor is anything that would
// store far more than it is made from. If the run fails, each half of the results is tried on its
// own. A result that fails alone is left to run time, as it may lie in a branch that no input
// takes.

#include <algorithm>
#include <ranges>
#include <span>

#include "ir/copy.h"
#include "ir/traverse.h"
#include "ir/value_map.h"
#include "passes/passes.h"
#include "passes/rewrite.h"
#include "shape/interruption.h"

namespace supple::passes {
namespace {

/// A result may always take this much, and otherwise `kMaxGrowth` times its sources.
constexpr int64_t kFreeBytes = int64_t{16} << 20;
constexpr int64_t kMaxGrowth = 64;

int64_t bytes_of(const Var& var) { return byte_size(var->tensor()).constant().value_or(0); }

/// Whether `var` widens many 16-bit floats. Its readers do that as they go, in half the memory.
bool widens_weights(const Var& var) {
  constexpr int64_t kLeastBytes = int64_t{64} << 10;
  const ir::Apply* cast = ops::as_op(var, ops::kCast);
  if (!cast || var->tensor().dtype != DType::F32 || bytes_of(var) < kLeastBytes) return false;
  return is_half(cast->operands[0]->tensor().dtype);
}

/// The strings of one run mean nothing in another.
bool involves_strings(const Var& var) {
  const auto holds_strings = [](const Var& value) {
    return value->tensor().dtype == DType::String;
  };
  return holds_strings(var) || std::ranges::any_of(operands(var->expr), holds_strings);
}

struct Plan {
  std::vector<Var> computed;  ///< In program order.
  std::vector<Var> results;   ///< Those that something unfolded uses.
};

Plan plan(const ir::Module& module) {
  std::vector<Var> bindings;
  ir::ValueSet<Var> wanted;
  ir::ValueSet<Var> filters;  // A contraction reads its right operand again and again.
  for (const auto& [name, function] : module.functions) {
    wanted.insert(function.body.result);
    for_each_binding(function.body, [&](const Var& var) {
      bindings.push_back(var);
      const auto* apply = var->as<ir::Apply>();
      if (apply && ops::definition(*apply).fusion == ops::Fusion::Contraction) {
        filters.insert(apply->operands[1]);
      }
      for (const ir::Block* block : blocks(var->expr)) wanted.insert(block->result);
    });
  }

  Constants constants;
  ir::ValueMap<Var, int64_t> source_bytes;  // Of each value that can be folded.
  for (const Var& var : bindings) {
    if (!constants.contains(var) || involves_strings(var)) continue;
    int64_t largest = 0;
    const auto is_ready = [&](const Var& operand) {
      if (operand->as<ir::Constant>()) source_bytes.emplace(operand, bytes_of(operand));
      const auto found = source_bytes.find(operand);
      if (found != source_bytes.end()) largest = std::max(largest, found->second);
      return found != source_bytes.end();
    };
    if (std::ranges::all_of(operands(var->expr), is_ready) &&
        bytes_of(var) <= std::max(kFreeBytes, kMaxGrowth * largest)) {
      source_bytes.emplace(var, largest);
    }
  }

  Plan made;
  ir::ValueSet<Var> needed;
  for (const Var& var : bindings | std::views::reverse) {
    const bool is_result = wanted.contains(var) && source_bytes.contains(var) &&
                           !ops::is_any_of(var, {ops::kBroadcast, ops::kIota}) &&
                           (!widens_weights(var) || filters.contains(var));
    const bool is_computed = is_result || needed.contains(var);
    const bool stays = !source_bytes.contains(var) || (wanted.contains(var) && !is_result);
    if (is_result) made.results.push_back(var);
    if (is_computed) made.computed.push_back(var);
    for (const Var& operand : operands(var->expr)) {
      if (is_computed) needed.insert(operand);
      if (stays) wanted.insert(operand);
    }
  }
  std::ranges::reverse(made.computed);
  return made;
}

/// It computes `results`, and has as dead code what only the plan's other results need.
ir::Module module_for(const std::vector<Var>& computed, std::span<const Var> results) {
  ir::Module module;
  ir::TupleType type;
  for (const Var& result : results) {
    type.fields.push_back(result->type);
    module.outputs.push_back({str("constant", module.outputs.size())});
  }
  ir::Block body{computed, ir::make_var(type, ir::Tuple{{results.begin(), results.end()}})};
  body.bindings.push_back(body.result);
  module.functions["main"] = {"main", {}, {}, type, std::move(body)};
  return module;
}

/// Adds to `values` those of `results` that can be computed.
void compute(const Plan& plan, std::span<const Var> results, const Evaluator& evaluate,
             ir::ValueMap<Var, Var>& values) {
  if (results.empty()) return;
  try {
    const std::vector<Var> constants = evaluate(module_for(plan.computed, results));
    for (size_t i = 0; i < constants.size(); ++i) values.emplace(results[i], constants[i]);
  } catch (const Error&) {
    interruption_point();  // A run that was stopped has failed too.
    if (results.size() == 1) return;
    compute(plan, results.first(results.size() / 2), evaluate, values);
    compute(plan, results.subspan(results.size() / 2), evaluate, values);
  }
}

}  // namespace

ir::Module fold_constants(const ir::Module& module, const Evaluator& evaluate) {
  const Plan folded = plan(module);
  if (folded.results.empty()) return module;
  // Two branches, or two versions of a model, may each pack the same weights.
  const ir::Module merged =
      eliminate_common_subexpressions(module_for(folded.computed, folded.results));
  const ir::Block& body = merged.functions.at("main").body;
  const std::vector<Var> results = operands(body.result->expr);
  Plan distinct{{body.bindings.begin(), body.bindings.end() - 1}, {}};
  ir::ValueSet<Var> listed;
  std::ranges::copy_if(results, std::back_inserter(distinct.results),
                       [&](const Var& result) { return listed.insert(result).second; });
  ir::ValueMap<Var, Var> values;
  compute(distinct, distinct.results, evaluate, values);

  ir::ValueMap<Var, Var> replacements;
  for (size_t i = 0; i < results.size(); ++i) {
    if (values.contains(results[i])) replacements.emplace(folded.results[i], values.at(results[i]));
  }
  if (replacements.empty()) return module;
  return rewrite(module, [&](const Application& app) -> std::optional<Tensor> {
    const auto found = replacements.find(app.old);
    if (found == replacements.end()) return std::nullopt;
    return Tensor(app.builder, found->second);
  });
}

}  // namespace supple::passes
