// Releases values after their last use, so that their storage goes back to the pool early.
//
// A value is killed in the block that binds it, after the last binding that uses it, be that inside
// a branch. A branch in tail position takes over what is still alive, parameters included. The
// views of an arena die together, since the arena lives as long as any of them. Nothing is killed
// after a block's last binding in tail position: the return does that, and a tail call must stay
// last.

#include <algorithm>

#include "ir/copy.h"
#include "ir/traverse.h"
#include "ir/value_map.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace supple::passes {
namespace {

bool holds_memory(const Var& var) {
  return var->type != ir::Type(ir::TupleType{}) && !var->type.as<ir::ShapeFunctionType>() &&
         !var->type.as<ir::NeverType>();
}

/// `inherited` are values from outside the block that nothing uses after it.
ir::Block with_kills(const ir::Block& old, bool is_tail, const std::vector<Var>& inherited,
                     ir::Copier& copier) {
  const size_t count = old.bindings.size();
  ir::ValueMap<const ir::Node*, const ir::Node*> owner;  // A view's storage; else itself.
  ir::ValueMap<const ir::Node*, size_t> last_use;        // Of each owner.
  for (const Var& var : inherited) last_use[owner[var.get()] = var.get()] = 0;
  for (size_t i = 0; i < count; ++i) {
    const Var& var = old.bindings[i];
    const auto* view = var->as<ir::AllocTensor>();
    const auto base = view ? owner.find(view->storage.get()) : owner.end();
    const ir::Node* own = base == owner.end() ? var.get() : base->second;
    last_use[owner[var.get()] = own] = i;
    for (const Var& used : free_vars(var)) {
      if (const auto found = owner.find(used.get()); found != owner.end())
        last_use[found->second] = i;
    }
  }
  std::vector<std::vector<Var>> dying(count + 1);
  for (const Var& var : ops::joined(inherited, old.bindings)) {
    if (holds_memory(var) && var != old.result)
      dying[last_use.at(owner.at(var.get()))].push_back(var);
  }

  ir::Block made;
  for (size_t i = 0; i < count; ++i) {
    const Var& var = old.bindings[i];
    const bool is_last = is_tail && i + 1 == count;
    made.bindings.push_back(copier.copy(var, [&](const ir::Block& inner) {
      const bool leaves = is_last && var == old.result;
      return with_kills(inner, leaves, leaves ? dying[i] : std::vector<Var>{}, copier);
    }));
    if (is_last || dying[i].empty()) continue;
    for (Var& value : dying[i]) value = copier.lookup(value);
    made.bindings.push_back(ir::make_var(ir::TupleType{}, ir::Kill{std::move(dying[i])}));
  }
  made.result = copier.lookup(old.result);
  return made;
}

}  // namespace

ir::Module insert_kills(const ir::Module& module) {
  ir::Module result = module;
  for (auto& [name, function] : result.functions) {
    ir::Copier copier{.replaces = true};
    if (!function.is_kernel)
      function.body = with_kills(function.body, true, function.parameters, copier);
  }
  return result;
}

}  // namespace supple::passes
