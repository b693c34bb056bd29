#include "passes/rewrite.h"

#include <algorithm>

#include "ir/limits.h"
#include "ir/traverse.h"
#include "ir/value_map.h"

namespace supple::passes {
namespace {

class Rewriter {
 public:
  Rewriter(ir::Module& module, const Rule& rule) : builder_(module), rule_(rule) {}

  ir::Block body(const ir::Block& old, const Dim& assumption = 1) {
    return builder_.block([&] { return bindings(old); }, assumption);
  }

 private:
  Var lookup(const Var& old) const {
    const auto found = values_.find(old.get());
    return found == values_.end() ? old : found->second;
  }

  Dim updated(const Dim& dim) const { return substitute(dim, learned_); }

  /// Rebuilds the bindings of `old` in the current block. What can only fail becomes a failure.
  Var bindings(const ir::Block& old) {
    for (const Var& var : old.bindings) {
      builder_.origins = var->origins;
      builder_.precedent = var;
      Var made;
      try {
        made = binding(var);
      } catch (const Error& error) {
        return builder_.fail(ir::message(std::string_view(error.what())));
      }
      if (made && made->type.as<ir::NeverType>()) return made;
      if (made != var) values_[var.get()] = made;
    }
    return lookup(old.result);
  }

  Var binding(const Var& old) {
    ir::Expr expr = map_expr(
        old->expr, [&](const Var& var) { return lookup(var); },
        [&](const Dim& dim) { return updated(dim); });
    const ir::Type type = map_dims(old->type, [&](const Dim& dim) { return updated(dim); });

    if (auto* apply = std::get_if<ir::Apply>(&expr)) return application(old, *apply);
    if (const auto* field = std::get_if<ir::Field>(&expr)) {
      return builder_.field(field->tuple, field->index);
    }
    if (auto* require = std::get_if<ir::Require>(&expr)) {
      builder_.require(require->check.condition, std::move(require->check.message));
      return nullptr;
    }
    if (const auto* match = std::get_if<ir::MatchValues>(&expr)) {
      if (const auto values = ops::symbolic_values({builder_, match->value})) {
        for (size_t i = 0; i < values->size(); ++i) learned_[match->symbols[i]] = (*values)[i];
        return nullptr;
      }
    }
    if (const auto* match = std::get_if<ir::MatchShape>(&expr)) return matched(old, match->value);
    if (auto* branch = std::get_if<ir::If>(&expr)) {
      const Dim& condition = branch->condition;
      if (builder_.knows(condition)) return bindings(branch->yes);
      if (builder_.knows(negate(condition))) return bindings(branch->no);
      // The type is kept: joining the arms again could lose dims whose forms have drifted apart.
      *branch = {builder_.simplify(condition), body(branch->yes, condition),
                 body(branch->no, negate(condition))};
    } else {
      expr = map_blocks(std::move(expr), [&](const ir::Block& block) { return body(block); });
    }
    builder_.precedent = old;
    return builder_.bind(type, std::move(expr));
  }

  Var application(const Var& old, ir::Apply& apply) {
    Application app{builder_, old, ops::definition(apply), {}, std::move(apply.attributes)};
    for (const Var& operand : apply.operands) app.operands.emplace_back(builder_, operand);
    std::optional<std::string> objection;
    try {
      if (const auto replaced = rule_(app)) return replaced->var();
    } catch (const shape::Overflow&) {  // NOLINT(bugprone-empty-catch)
      // A rule combines sizes that the model keeps apart, such as the steps of two slices.
    } catch (const ir::RankOverLimit&) {  // NOLINT(bugprone-empty-catch)
    } catch (const Error& error) {
      objection = error.what();
    }
    // If the model is at fault, this throws too.
    Var kept = ops::apply(builder_, app.op, std::move(apply.operands), std::move(app.attributes));
    CHECK(!objection) << "a rule for " << app.op.name << " made a mistake: " << *objection;
    return kept;
  }

  /// The operand may now say more about its shape than it did.
  Var matched(const Var& old, const Var& value) {
    ir::TensorType type = old->tensor();
    const Shape bound = bound_symbols(old);
    const auto* given = value->type.as<ir::TensorType>();
    if (given && given->shape.size() != type.shape.size()) {
      throw Error(str("expected a tensor of rank ", type.shape.size(), ", but got ", value->type));
    }
    for (size_t i = 0; given && i < type.shape.size(); ++i) {
      if (given->shape[i] == ir::unknown_dim()) continue;
      if (std::ranges::find(bound, type.shape[i]) != bound.end()) {
        learned_[type.shape[i]] = given->shape[i];
      }
      type.shape[i] = given->shape[i];
    }
    return is_known_tensor(value->type) ? value : builder_.bind(type, ir::MatchShape{value});
  }

  ir::Builder builder_;
  const Rule& rule_;
  ir::ValueMap<const ir::Node*, Var> values_;
  shape::Substitution learned_;
};

}  // namespace

ir::Module rewrite(const ir::Module& module, const Rule& rule) {
  ir::Module signatures = module;
  return map_bodies(module,
                    [&](const ir::Block& body) { return Rewriter(signatures, rule).body(body); });
}

ir::Module map_bodies(const ir::Module& module,
                      const std::function<ir::Block(const ir::Block&)>& change) {
  ir::Module result = module;
  for (auto& [name, function] : result.functions) {
    if (!function.is_kernel) function.body = change(function.body);
  }
  return result;
}

std::optional<Application> defined_by(const Tensor& x, std::initializer_list<ops::AnyOp> all) {
  if (!ops::is_any_of(x.var(), all)) return std::nullopt;
  const auto* apply = x.var()->as<ir::Apply>();
  Application app{x.builder(), nullptr, ops::definition(*apply), {}, apply->attributes};
  for (const Var& operand : apply->operands) app.operands.emplace_back(x.builder(), operand);
  return app;
}

Tensor repeat_constant(ir::Builder& builder, const Var& var) {
  const auto* apply = var->as<ir::Apply>();
  if (!apply) return {builder, var};
  std::vector<Tensor> operands;
  for (const Var& operand : apply->operands) operands.push_back(repeat_constant(builder, operand));
  return ops::apply(builder, ops::definition(*apply), operands, apply->attributes);
}

}  // namespace supple::passes
