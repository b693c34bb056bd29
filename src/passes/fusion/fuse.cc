// Fusion.
//
// In each block, groups.cc decides which operators share a kernel, chains.cc joins some of
// those groups, outline.cc makes a function of
// each group, and stages.cc gives it its plan. A group runs where its last member stood. All the
// checks of a region run when it starts, so each of its kernels is specialized to what they
// establish. Only reshapes that are views, and `empty`, are left as applications.

#include <ranges>

#include "ir/copy.h"
#include "ir/traverse.h"
#include "passes/fusion/chains.h"
#include "passes/fusion/groups.h"
#include "passes/fusion/outline.h"
#include "passes/passes.h"

namespace supple::passes {
namespace {

/// Lowering reads the length of a bounded result at once, wherever the module matches it.
bool will_end_region(const Var& var) {
  const auto* apply = var->as<ir::Apply>();
  return ends_region(var) || (apply && apply->op->shape_kind == ir::ShapeKind::UpperBound);
}

/// Assumes the checks from `begin` on; with `whole`, also those after the region's end.
void assume_checks(ir::Facts& facts, const ir::Block& block, size_t begin, bool whole) {
  for (size_t i = begin; i < block.bindings.size(); ++i) {
    const Var& var = block.bindings[i];
    if (will_end_region(var) && !whole) return;
    if (const auto* require = var->as<ir::Require>()) facts.assume(require->check.condition);
  }
}

class Fuser {
 public:
  Fuser(Outliner& outliner, bool merge, const target::Target* cpu)
      : outliner_(outliner), merge_(merge), cpu_(cpu) {}

  ir::Block block(const ir::Block& old) {
    if (const Var failure = contradiction(old)) return {{failure}, failure};
    const Groups groups = groups_of(old);
    const ir::Facts::Scope scope(facts_);
    ir::Block made;
    assume_checks(facts_, old, 0, false);
    for (size_t i = 0; i < old.bindings.size(); ++i) {
      const Var& var = old.bindings[i];
      const auto group = groups.find(var.get());
      if (group != groups.end() && !group->second.members.empty()) {
        made.bindings.push_back(call(group->second));
      } else if (group != groups.end() || !var->as<ir::Apply>()) {
        made.bindings.push_back(
            copier_.copy(var, [&](const ir::Block& inner) { return block(inner); }));
      }
      if (will_end_region(var)) assume_checks(facts_, old, i + 1, false);
    }
    made.result = copier_.lookup(old.result);
    return made;
  }

 private:
  /// A failure, if a later check of `block` rules out an earlier one. No run gets through such a
  /// block, and its kernels would be specialized to sizes that their own operators refuse.
  Var contradiction(const ir::Block& block) {
    const ir::Facts::Scope scope(facts_);
    for (const Var& var : block.bindings | std::views::reverse) {
      const auto* require = var->as<ir::Require>();
      if (!require) continue;
      if (facts_.simplify(require->check.condition) == 0) {
        const ir::Message why =
            ir::message("no sizes pass both this check and the model's others: ",
                        std::string_view(require->check.message.to_string()));
        return ir::make_var(ir::NeverType{}, ir::Fail{why}, var->origins);
      }
      facts_.assume(require->check.condition);
    }
    return nullptr;
  }

  Groups groups_of(const ir::Block& block) {
    const ir::Facts::Scope eventually(facts_);
    assume_checks(facts_, block, 0, true);
    Groups groups = find_groups(block, facts_, merge_);
    if (merge_ && cpu_) join_chains(block, *cpu_, groups);
    return groups;
  }

  Var call(const Group& group) {
    const std::vector<Var>& members = group.members;
    ir::Call call = outliner_.outline(group, facts_);
    for (Var& argument : call.arguments) argument = copier_.lookup(argument);
    ir::Origins origins;
    for (const Var& member : members) {
      origins.push_back(member->origins.empty() ? "" : member->origins[0]);
    }
    const Var& root = members.back();
    return copier_.values[root.get()] =
               ir::make_var(root->type, std::move(call), std::move(origins), root->name);
  }

  Outliner& outliner_;
  bool merge_;
  const target::Target* cpu_;
  ir::Facts facts_;
  ir::Copier copier_{.replaces = true};
};

}  // namespace

ir::Module fuse(const ir::Module& module, bool merge, const target::Target* cpu) {
  ir::Module result = module;
  Outliner outliner(result);
  for (const auto& [name, function] : module.functions) {
    if (function.is_kernel) continue;
    result.functions.at(name).body = Fuser(outliner, merge, cpu).block(function.body);
  }
  return result;
}

}  // namespace supple::passes
