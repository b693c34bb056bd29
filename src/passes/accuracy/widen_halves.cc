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

/// Whether each element of `apply` is one of its operands'.
bool only_picks(const ir::Apply& apply) {
  const std::string& name = apply.op->name;
  return ops::definition(apply).fusion == ops::Fusion::Movement || name == "where" ||
         (name == "scatter" && !apply.attributes.contains("combine"));
}

bool shows_rounding(const ir::Apply& apply) {
  if (apply.op->name == "cast") return !apply.attributes.contains("implicit");
  const auto names = {"bitcast", "equal", "less", "less_equal", "floor", "ceil", "round"};
  return std::ranges::find(names, apply.op->name) != names.end();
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
    for (const Var& var : applications | std::views::reverse) {
      const ir::Apply& apply = *var->as<ir::Apply>();
      const bool picks = only_picks(apply);
      for (const Var& operand : apply.operands) {
        if (picks && given_out_.contains(var)) given_out_.insert(operand);
        if (picks ? inspected_.contains(var) : shows_rounding(apply)) inspected_.insert(operand);
      }
    }
  }

  bool has_work() const { return has_work_; }

  Result operator()(const Site& site) {
    if (site.is("cast")) return convert(site);
    const ir::Apply& old = *site.old->as<ir::Apply>();
    if (site.is("bitcast") || std::ranges::none_of(old.operands, holds_halves)) return std::nullopt;
    const auto has_twin = [&](const Var& operand) { return twins_.contains(operand); };
    if (only_picks(old) && (std::ranges::none_of(old.operands, has_twin) || extends_cache(site))) {
      return std::nullopt;
    }

    const bool rounds = rounds_products_ && site.op.fusion == ops::Fusion::Contraction;
    Site wide = site;
    for (size_t i = 0; i < old.operands.size(); ++i) {
      wide.operands[i] = rounds ? cast(site.operands[i], DType::F32) : read(site, i);
    }
    Tensor result = wide.apply();
    if (!holds_halves(site.old)) return result;
    twins_.emplace(site.old, result.var());
    return cast(result, site.old->tensor().dtype);
  }

 private:
  /// Operand `i`, in float32 if it has 16 bits.
  Tensor read(const Site& site, size_t i) const {
    const Tensor& x = site.operands[i];
    const auto twin = twins_.find(site.old->as<ir::Apply>()->operands[i]);
    if (twin != twins_.end()) return {site.builder, twin->second};
    return is_half(x.dtype()) ? cast(x, DType::F32) : x;
  }

  Tensor convert(const Site& site) {
    const Tensor x = read(site, 0);
    const DType type = site.attributes.dtype("dtype");
    if (!is_half(type)) return cast(x, type);
    const bool rounds = !site.attributes.contains("implicit") &&
                        (inspected_.contains(site.old) || given_out_.contains(site.old) ||
                         constants_.contains(site.old));
    if (!rounds) twins_.emplace(site.old, cast(x, DType::F32).var());
    return cast(x, type);
  }

  /// Whether it adds to a 16-bit tensor and gives the whole out again. A twin would be a second
  /// copy of all of it, with elements that the next run sees rounded anyway.
  bool extends_cache(const Site& site) {
    const auto is_stored = [&](const Var& operand) {
      return holds_halves(operand) && !twins_.contains(operand) && !constants_.contains(operand);
    };
    return (site.is("concat") || site.is("scatter")) && given_out_.contains(site.old) &&
           is_stored(site.old->as<ir::Apply>()->operands.front());
  }

  bool rounds_products_;
  bool has_work_ = false;
  /// Values whose elements, perhaps after some movement, leave their block or show their rounding.
  ir::ValueSet<Var> given_out_, inspected_;
  ir::ValueMap<Var, Var> twins_;  ///< By the old values.
  Constants constants_;
};

}  // namespace

ir::Module widen_halves(const ir::Module& module, bool rounds_products) {
  Widener widener(module, rounds_products);
  return widener.has_work() ? rewrite(module, std::move(widener)) : module;
}

}  // namespace supple::passes
