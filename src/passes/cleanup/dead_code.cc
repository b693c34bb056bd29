// Dead code elimination.
//
// Walking backwards, a binding is live if it has an effect, or if something live uses its value or
// a symbol that it binds. Checks are effects, so a model still refuses the inputs that a dead
// operator refuses for their shapes. Functions that `main` cannot reach go too.

#include <algorithm>
#include <ranges>
#include <set>
#include <unordered_set>

#include "ir/copy.h"
#include "ir/traverse.h"
#include "ir/value_map.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace supple::passes {
namespace {

class Liveness {
 public:
  explicit Liveness(const ir::Function& function) { mark(function.body); }

  bool contains(const Var& var) const { return values_.contains(var.get()); }
  bool has_dead() const { return has_dead_; }

 private:
  void mark(const ir::Block& block) {
    values_.insert(block.result.get());
    const auto is_used = [&](const Dim& symbol) { return dims_.contains(symbol); };
    for (const Var& var : block.bindings | std::views::reverse) {
      if (!contains(var) && !has_effect(var) && std::ranges::none_of(bound_symbols(var), is_used)) {
        has_dead_ = true;
        continue;
      }
      values_.insert(var.get());
      for (const Var& operand : operands(var->expr)) values_.insert(operand.get());
      mark(used_dims(var->expr));
      mark(dims_of(var->type));
      for (const ir::Block* inner : blocks(var->expr)) mark(*inner);
    }
  }

  void mark(const Shape& dims) {
    for (const Dim& dim : dims) {
      if (!dims_.insert(dim).second) continue;
      for (const Dim& symbol : symbols(dim)) dims_.insert(symbol);
    }
  }

  ir::ValueSet<const ir::Node*> values_;
  std::unordered_set<Dim> dims_;
  bool has_dead_ = false;
};

const std::string* function_named_by(const Var& var) {
  if (const auto* call = var->as<ir::Call>()) return &call->function;
  if (const auto* closure = var->as<ir::Closure>()) return &closure->function;
  if (const auto* invoke = var->as<ir::Invoke>()) return &invoke->function;
  return nullptr;
}

}  // namespace

ir::Module eliminate_dead_code(const ir::Module& module) {
  ir::Module result = module;
  result.functions.clear();
  std::vector<std::string> pending{"main"};
  while (!pending.empty()) {
    const ir::Function& old = module.functions.at(pending.back());
    pending.pop_back();
    const auto [entry, is_new] = result.functions.emplace(old.name, old);
    if (!is_new || old.is_kernel) continue;
    const Liveness live(old);
    ir::Copier copier{.replaces = true};
    copier.skip = [&](const Var& var) { return !live.contains(var); };
    if (live.has_dead()) entry->second.body = copier.copy(old.body);
    for_each_binding(entry->second.body, [&](const Var& var) {
      if (const std::string* name = function_named_by(var)) pending.push_back(*name);
    });
  }
  return result;
}

}  // namespace supple::passes
