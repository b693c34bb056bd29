// Common subexpression elimination.
//
// A pure binding is replaced by an equal one that comes earlier in its own block or in one around
// it. Equal small constants become one value first. A repeated `match_shape` or `match_values`
// gives way to the first, and its symbols to the first one's. Calls and branches are left alone.

#include <algorithm>
#include <string_view>

#include "ir/copy.h"
#include "ir/traverse.h"
#include "ir/value_map.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace supple::passes {
namespace {

constexpr int64_t kMaxComparedBytes = 4096;

/// The bytes that tell a constant from others: its elements, or for a large one their address.
std::string identity_of(const Var& constant) {
  const std::byte* data = constant->as<ir::Constant>()->data.get();
  const int64_t bytes = byte_size(constant->tensor()).constant().value_or(0);
  if (bytes > kMaxComparedBytes) return str(constant->type, "@", data);
  return str(constant->type, "=", std::string_view(reinterpret_cast<const char*>(data), bytes));
}

bool is_candidate(const Var& var) {
  if (const auto* apply = var->as<ir::Apply>()) return apply->op->is_pure;
  return var->as<ir::Field>() || var->as<ir::Builtin>() || ends_region(var);
}

size_t hash_of(const Var& var) {
  size_t hash = var->expr.index();
  const auto mix = [&](size_t more) { hash = hash * 1000003 ^ more; };
  if (const auto* apply = var->as<ir::Apply>()) mix(std::hash<const void*>{}(apply->op));
  for (const Var& operand : operands(var->expr)) mix(ir::ValueHash{}(operand));
  for (const Dim& dim : used_dims(var->expr)) mix(dim.hash());
  return hash;
}

bool are_equal(const Var& a, const Var& b) {
  if (a->expr.index() != b->expr.index() || operands(a->expr) != operands(b->expr)) return false;
  if (const auto *left = a->as<ir::Apply>(), *right = b->as<ir::Apply>(); left && right) {
    return left->op == right->op && left->attributes == right->attributes;
  }
  if (const auto *left = a->as<ir::Field>(), *right = b->as<ir::Field>(); left && right) {
    return left->index == right->index;
  }
  if (const auto *left = a->as<ir::Builtin>(), *right = b->as<ir::Builtin>(); left && right) {
    return left->primitive == right->primitive && left->dims == right->dims && a->type == b->type;
  }
  return bound_symbols(a).size() == bound_symbols(b).size();
}

/// A binding that equal ones can give way to.
struct Candidate {
  explicit Candidate(Var binding) : var(std::move(binding)), hash(hash_of(var)) {}
  bool operator==(const Candidate& other) const {
    return hash == other.hash && are_equal(var, other.var);
  }
  struct Hash {
    size_t operator()(const Candidate& candidate) const { return candidate.hash; }
  };

  Var var;
  size_t hash;
};

class Eliminator {
 public:
  Eliminator() {
    copier_.change_dim = [this](const Dim& dim) { return substitute(dim, renamed_); };
  }

  ir::Block block(const ir::Block& old) {
    ir::Block made;
    for (const Var& var : old.bindings) {
      for (const Var& operand : operands(var->expr)) share_constant(operand);
      const Var copy = copier_.copy(var, [&](const ir::Block& inner) { return block(inner); });
      if (const Var earlier = is_candidate(copy) ? find_or_add(copy) : nullptr) {
        copier_.values[var.get()] = earlier;
        const Shape kept = bound_symbols(earlier);
        const Shape dropped = bound_symbols(copy);
        for (size_t i = 0; i < kept.size(); ++i) renamed_.emplace(dropped[i], kept[i]);
      } else {
        made.bindings.push_back(copy);
      }
    }
    made.result = copier_.lookup(old.result);
    for (const Var& var : made.bindings) {
      if (is_candidate(var)) available_.erase(Candidate(var));
    }
    return made;
  }

 private:
  void share_constant(const Var& var) {
    if (!var->as<ir::Constant>() || copier_.values.contains(var.get())) return;
    copier_.values[var.get()] = constants_.emplace(identity_of(var), var).first->second;
  }

  Var find_or_add(const Var& var) {
    const auto [entry, is_new] = available_.emplace(var);
    return is_new ? nullptr : entry->var;
  }

  ir::Copier copier_{.replaces = true};
  shape::Substitution renamed_;
  tsl::robin_map<std::string, Var> constants_;
  tsl::robin_set<Candidate, Candidate::Hash> available_;
};

}  // namespace

ir::Module eliminate_common_subexpressions(const ir::Module& module) {
  return map_bodies(module, [](const ir::Block& body) { return Eliminator().block(body); });
}

}  // namespace supple::passes
