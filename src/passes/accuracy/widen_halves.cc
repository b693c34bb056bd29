// Arithmetic on float16 and bfloat16 becomes arithmetic on float32.
//
// Each 16-bit value that is computed gets a float32 twin, and operators read the twin. So a chain
// is rounded only where it leaves: at an output, a branch's result or the next trip of a loop. This
// runs before any optimization, so no result depends on what is fused or folded. Inputs, weights
// and what only rearranges them have no twin, and are widened where they are read.
//
// A cast to 16 bits only starts a chain, as in ONNX Runtime, unless its result is cast again,
// compared, made whole or given out. Then the model has asked for the rounding, and all readers see
// it. A cast of constants always rounds. Casts marked `implicit` are the importer's own, and ask
// for nothing.
//
// A GPU's tensor cores take rounded operands. Where such a value has other readers too, it gets no
// twin, which would be a second tensor in memory and a launch to round it.

#include <algorithm>
#include <ranges>

#include "ir/traverse.h"
#include "ir/value_map.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace supple::passes {
namespace {

using Result = std::optional<Tensor>;

bool holds_halves(const Var& var) {
  const auto* tensor = var->type.as<ir::TensorType>();
  return tensor && is_half(tensor->dtype);
}

/// Whether each element of `var` is one of its operands'.
bool only_picks(const Var& var) {
  if (const auto scatter = ops::kScatter.match(var)) return !scatter->combine;
  return ops::op_of(var).fusion == ops::Fusion::Movement || as_op(var, ops::kWhere);
}

bool shows_rounding(const Var& var) {
  using namespace ops;
  if (const auto cast = kCast.match(var)) return !cast->is_implicit;
  return is_any_of(var, {kBitcast, kEqual, kLess, kLessEqual, kFloor, kCeil, kRound});
}

class Widener {
 public:
  Widener(const ir::Module& module, bool rounds_products) : rounds_products_(rounds_products) {
    std::vector<Var> applications;
    for (const auto& [name, function] : module.functions) {
      given_out_.insert(function.body.result);
      for_each_binding(function.body, [&](const Var& var) {
        for (const ir::Block* block : blocks(var->expr)) given_out_.insert(block->result);
        const auto* apply = var->as<ir::Apply>();
        if (!apply) {
          for (const Var& operand : operands(var->expr)) given_out_.insert(operand);
        } else if (holds_halves(var) || std::ranges::any_of(apply->operands, holds_halves)) {
          applications.push_back(var);
        }
      });
    }
    has_work_ = !applications.empty();
    if (has_work_ && rounds_products) find_shared_factors(applications, count_uses(module));
    for (const Var& var : applications | std::views::reverse) {
      const ir::Apply& apply = *var->as<ir::Apply>();
      const bool picks = only_picks(var);
      for (const Var& operand : apply.operands) {
        if (picks && given_out_.contains(var)) given_out_.insert(operand);
        if (picks ? inspected_.contains(var) : shows_rounding(var)) inspected_.insert(operand);
      }
    }
  }

  bool has_work() const { return has_work_; }

  Result operator()(const Application& app) {
    if (app.is(ops::kCast)) return convert(app);
    const ir::Apply& old = *app.old->as<ir::Apply>();
    if (app.is(ops::kBitcast) || std::ranges::none_of(old.operands, holds_halves))
      return std::nullopt;
    const auto has_twin = [&](const Var& operand) { return twins_.contains(operand); };
    if (only_picks(app.old) &&
        (std::ranges::none_of(old.operands, has_twin) || extends_cache(app))) {
      return std::nullopt;
    }

    const bool rounds = rounds_products_ && app.op.fusion == ops::Fusion::Contraction;
    Application wide = app;
    for (size_t i = 0; i < old.operands.size(); ++i) {
      wide.operands[i] = rounds ? cast(app.operands[i], DType::F32) : read(app, i);
    }
    Tensor result = wide.apply();
    if (!holds_halves(app.old)) return result;
    add_twin(app.old, result);
    return cast(result, app.old->tensor().dtype);
  }

 private:
  void find_shared_factors(const std::vector<Var>& applications,
                           const ir::ValueMap<const ir::Node*, int>& uses) {
    for (const Var& var : applications) {
      if (ops::op_of(var).fusion != ops::Fusion::Contraction) continue;
      for (Var factor : operands(var->expr)) {
        while (uses.at(factor.get()) == 1 &&
               ops::is_any_of(factor, {ops::kReshape, ops::kTranspose}))
          factor = ops::operand(factor, 0);
        if (uses.at(factor.get()) > 1) shared_factors_.insert(factor);
      }
    }
  }

  void add_twin(const Var& old, const Tensor& twin) {
    if (!shared_factors_.contains(old)) twins_.emplace(old, twin.var());
  }

  /// Operand `i`, in float32 if it has 16 bits.
  Tensor read(const Application& app, size_t i) const {
    const Tensor& x = app.operands[i];
    const auto twin = twins_.find(app.old->as<ir::Apply>()->operands[i]);
    if (twin != twins_.end()) return {app.builder, twin->second};
    return is_half(x.dtype()) ? cast(x, DType::F32) : x;
  }

  Tensor convert(const Application& app) {
    const Tensor x = read(app, 0);
    const auto [type, is_implicit] = app.as(ops::kCast);
    if (!is_half(type)) return cast(x, type);
    const bool rounds =
        !is_implicit && (inspected_.contains(app.old) || given_out_.contains(app.old) ||
                         constants_.contains(app.old));
    if (!rounds) add_twin(app.old, cast(x, DType::F32));
    return cast(x, type);
  }

  /// Whether it adds to a 16-bit tensor and gives the whole out again. A twin would be a second
  /// copy of all of it, with elements that the next run sees rounded anyway.
  bool extends_cache(const Application& app) {
    const auto is_stored = [&](const Var& operand) {
      return holds_halves(operand) && !twins_.contains(operand) && !constants_.contains(operand);
    };
    return app.is_any_of({ops::kConcat, ops::kScatter, ops::kOverwrite}) &&
           given_out_.contains(app.old) && is_stored(app.old->as<ir::Apply>()->operands.front());
  }

  bool rounds_products_;
  bool has_work_ = false;
  /// Values whose elements, perhaps after some movement, leave their block or show their rounding.
  ir::ValueSet<Var> given_out_, inspected_;
  ir::ValueSet<Var> shared_factors_;  ///< What a product rounds, and something else reads too.
  ir::ValueMap<Var, Var> twins_;      ///< By the old values.
  Constants constants_;
};

}  // namespace

ir::Module widen_halves(const ir::Module& module, bool rounds_products) {
  Widener widener(module, rounds_products);
  return widener.has_work() ? rewrite(module, std::move(widener)) : module;
}

}  // namespace supple::passes
