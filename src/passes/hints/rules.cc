// The conditions on a single symbol are solved together. The range that this leaves may reduce a
// condition on several symbols to one on a single one, so the two steps repeat.

#include "passes/hints/rules.h"

#include <algorithm>
#include <iterator>
#include <unordered_set>

namespace supple::passes {
namespace {

using shape::Kind;

constexpr int kMostRounds = 4;

class Solver {
 public:
  /// Takes the parts of `condition` that have one symbol. False if others are left.
  bool absorb(const Condition& condition) {
    bool is_covered = true;
    for (const Dim& part : conjuncts(substitute(condition.holds, narrowed_))) {
      const Shape used = symbols(part);
      is_covered &= used.size() == 1;
      if (used.size() != 1) continue;
      const auto original = originals_.find(used[0]);
      SizeRule& rule = rule_for(original == originals_.end() ? used[0] : original->second);
      rule.conditions.push_back({part, condition.check});
      solved_.erase(rule.symbol);
      origins_[rule.symbol].push_back(condition);
    }
    return is_covered;
  }

  /// False if there was nothing new to solve.
  bool solve_all() {
    bool is_new = false;
    for (SizeRule& rule : sizes_) {
      if (!solved_.insert(rule.symbol).second) continue;
      Shape all;
      for (const Condition& condition : rule.conditions) all.push_back(condition.holds);
      rule.allowed = solve(all, rule.allowed.hull());
      const Dim narrow = Dim::symbol(rule.symbol.name(), rule.allowed.hull());
      narrowed_[rule.symbol] = narrow;
      originals_[narrow] = rule.symbol;
      is_new = true;
    }
    return is_new;
  }

  SizeRules finish(std::vector<Condition> others) {
    for (const SizeRule& rule : sizes_) {
      if (!rule.allowed.is_exact)
        std::ranges::copy(origins_[rule.symbol], std::back_inserter(others));
    }
    return {std::move(sizes_), std::move(others)};
  }

 private:
  SizeRule& rule_for(const Dim& symbol) {
    const auto [entry, is_new] = positions_.emplace(symbol, sizes_.size());
    if (is_new) sizes_.push_back({symbol, {symbol.range()}});
    return sizes_[entry->second];
  }

  std::vector<SizeRule> sizes_;
  std::unordered_map<Dim, size_t> positions_;
  std::unordered_set<Dim> solved_;
  std::unordered_map<Dim, std::vector<Condition>> origins_;  ///< As they were before narrowing.
  shape::Substitution narrowed_;
  shape::Substitution originals_;
};

}  // namespace

std::vector<Condition> conditions_of(const ir::Function& function) {
  std::vector<Condition> conditions;
  for (const ir::Var& var : function.body.bindings) {
    if (const auto* require = var->as<ir::Require>())
      conditions.push_back({require->check.condition, var});
  }
  return conditions;
}

Shape conjuncts(const Dim& condition) {
  if (condition.constant()) return condition == 0 ? Shape{0} : Shape{};
  Shape parts;
  const Dim opposite = negate(condition);
  if (condition.kind() == Kind::Product) {
    parts.assign(condition.operands().begin(), condition.operands().end());
  } else if (opposite.kind() == Kind::IsZero && opposite.operands()[0].kind() == Kind::Product) {
    for (const Dim& factor : opposite.operands()[0].operands()) parts.push_back(ne(factor, 0));
  } else {
    return prove(condition) ? Shape{} : Shape{condition};
  }
  Shape all;
  for (const Dim& part : parts) std::ranges::copy(conjuncts(part), std::back_inserter(all));
  return all;
}

SizeRules find_rules(std::vector<Condition> conditions) {
  Solver solver;
  for (int round = 0; round < kMostRounds; ++round) {
    std::erase_if(conditions, [&](const Condition& each) { return solver.absorb(each); });
    if (!solver.solve_all()) break;
  }
  return solver.finish(std::move(conditions));
}

ir::Module explain_checks(const ir::Module& module, const InputDims& dims) try {
  const ir::Function& main = module.functions.at("main");
  std::unordered_map<ir::Var, ir::Check> explained;
  for (const SizeRule& rule : find_rules(conditions_of(main)).sizes) {
    const auto dim = std::ranges::find(dims, rule.symbol, &InputDim::symbol);
    const std::string words = rule.allowed.in_words();
    if (dim == dims.end() || words.empty()) continue;
    std::unordered_set<ir::Var> done;
    for (const auto& [holds, var] : rule.conditions) {
      if (!done.insert(var).second) continue;
      ir::Check& check = explained.emplace(var, var->as<ir::Require>()->check).first->second;
      const bool is_the_cause = rule.allowed.is_exact && symbols(check.condition).size() == 1;
      check.message << "; " << dim->in_words() << " is " << rule.symbol
                    << (is_the_cause ? ", but must be " : ", and must be ") << words;
    }
  }
  ir::Module result = module;
  // Nothing refers to a check, so it can be replaced where it stands.
  for (ir::Var& var : result.functions.at("main").body.bindings) {
    if (const auto found = explained.find(var); found != explained.end())
      var = ir::make_var(var->type, ir::Require{found->second}, var->origins);
  }
  return result;
} catch (const shape::Overflow&) {
  return module;
}

}  // namespace supple::passes
