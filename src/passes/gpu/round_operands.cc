// Float16 precision.
//
// The operands of products and convolutions are rounded to float16, and nothing else is. Their sums
// are float32, as is all other arithmetic, so masks, scores, norms and a residual stream that only
// norms read keep their range. An operand is rounded where it is made, before any rearranging, so
// that it crosses memory in half the bytes. Whatever else reads that tensor widens it again.
//
// A product stays float32 if the model shows that an operand may not fit (magnitudes.h), if it has
// hardly any depth, as when it makes angles or coordinates, or if its right operand lies in memory
// as float32 anyway, as a cache does. What overflows all the same fails a check at run time.

#include <algorithm>
#include <cmath>
#include <optional>
#include <ranges>
#include <span>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include "ir/traverse.h"
#include "kernel/scalar.h"
#include "passes/gpu/magnitudes.h"
#include "passes/gpu/widening.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace supple::passes {
namespace {

/// Float16 has all its digits from the first of these on, and ends at four times the second.
constexpr double kLeastSize = 0x1p-14;
constexpr double kMostSize = 0x1p14;
constexpr int64_t kShallow = 8;

/// The operands whose elements `var` only picks from, so that rounding may come before or after.
std::span<const Var> picked_by(const Var& var) {
  const auto* apply = var->as<ir::Apply>();
  if (!apply) return {};
  const std::span<const Var> all = apply->operands;
  using namespace ops;
  if (is_any_of(var, {kConcat, kPad})) return all;
  if (is_any_of(var, {kReshape, kTranspose, kBroadcast, kSlice, kGather})) return all.first(1);
  const auto pool = kPool.match(var);
  return pool && pool->by == BinaryOp::Max ? all : all.first(0);
}

/// Whether rounding `var` is as good as a promise that all of its operands fit.
bool takes_all(const Var& var) {
  return !ops::is_any_of(var, {ops::kSlice, ops::kGather, ops::kPool});
}

/// The operands that a product rounds. Quantized weights are rounded as the kernel widens them.
std::span<const Var> factors_of(const Var& product) {
  return std::span(product->as<ir::Apply>()->operands).first(ops::packing_of(product) ? 1 : 2);
}

/// The most that a weight of the packed product `var` can be, with its zero point and its scale.
double largest_quantized(const Var& var) {
  using enum ops::Packing::Extra;
  const ops::Packing packing = ops::kPackedMatmul.of(var).packing;
  const auto largest = [&](ops::Packing::Extra extra) {
    const auto at = packing.position(extra);
    const auto values = at ? ops::constant_values(ops::operand(var, *at)) : std::nullopt;
    if (!values) return at ? HUGE_VAL : 0;
    double most = 0;
    for (const ops::Scalar& value : *values)
      most = std::max(most, std::abs(std::get<double>(kernel::convert(value, DType::F64))));
    return most;
  };
  return ((1 << packing.format().bits) + largest(Zeros)) * largest(Scales);
}

Tensor halved(const Tensor& x) {
  if (const auto widened = defined_by(x, ops::kFromHalf)) return widened->operands[0];
  return x.var()->as<ir::Constant>() ? cast(x, DType::F16) : ops::make(ops::kToHalf, {x});
}

class Rounder {
 public:
  explicit Rounder(const ir::Module& module) : magnitudes_(module) {
    std::vector<Var> applications;
    for (const auto& [name, function] : module.functions) {
      kept_.insert(function.body.result);
      for_each_binding(function.body, [&](const Var& var) {
        for (const ir::Block* block : blocks(var->expr)) kept_.insert(block->result);
        if (var->as<ir::Apply>()) {
          applications.push_back(var);
        } else {
          for (const Var& operand : operands(var->expr)) kept_.insert(operand);
        }
      });
    }
    for (const Var& var : applications) {
      const auto is_fixed = [&](const Var& source) { return lies_in_float32(source); };
      if (std::ranges::any_of(picked_by(var), is_fixed)) picked_from_kept_.insert(var);
    }
    choose(applications, count_uses(module));
  }

  std::optional<Tensor> operator()(const Application& app) {
    const bool is_rounded = rounded_.contains(app.old);
    Application changed = app;
    const auto picked = std::span(changed.operands).first(picked_by(app.old).size());
    const auto is_widened = [](const Tensor& x) { return ops::as_op(x.var(), ops::kFromHalf); };
    if (is_rounded && std::ranges::any_of(picked, is_widened)) {
      for (Tensor& operand : picked) operand = halved(operand);
      return ops::make(ops::kFromHalf, {changed.apply()});
    }
    if (products_.contains(app.old)) {
      for (Tensor& operand : std::span(changed.operands).first(factors_of(app.old).size()))
        operand = halved(operand);
      changed.attributes = widening(changed).attributes;
    }
    return is_rounded ? ops::make(ops::kFromHalf, {halved(changed.apply())}) : changed.apply();
  }

 private:
  bool lies_in_float32(const Var& var) const {
    return !var->as<ir::Constant>() &&
           (!var->as<ir::Apply>() || kept_.contains(var) || picked_from_kept_.contains(var));
  }

  bool fits(const Var& var) { return fits(magnitudes_.of(var)); }
  static bool fits(const Magnitude& magnitude) {
    return !magnitude.is_raw && magnitude.size >= kLeastSize && magnitude.size <= kMostSize;
  }

  bool suits_float16(const Var& var) {
    const bool is_matmul = ops::is_any_of(var, {ops::kMatmul, ops::kPackedMatmul});
    if (!is_matmul && !ops::as_op(var, ops::kConv)) return false;
    const std::vector<Var>& x = var->as<ir::Apply>()->operands;
    if (x[0]->tensor().dtype != DType::F32) return false;
    const bool is_shallow = is_matmul && prove(le(x[0]->tensor().shape.back(), kShallow));
    if (is_shallow || !fits(x[0])) return false;
    return ops::packing_of(var) ? fits(Magnitude{largest_quantized(var)})
                                : fits(x[1]) && !lies_in_float32(x[1]);
  }

  /// A tensor is rounded if one user would round all of it, or all users a part.
  void choose(const std::vector<Var>& applications, ir::ValueMap<const ir::Node*, int> other_uses) {
    std::unordered_set<Var> wanted;
    for (const Var& var : applications | std::views::reverse) {
      if (suits_float16(var)) {
        products_.insert(var);
        for (const Var& operand : factors_of(var)) wanted.insert(operand);
      }
      if (!wanted.contains(var) || kept_.contains(var)) continue;
      rounded_.insert(var);
      for (const Var& source : picked_by(var)) {
        if (takes_all(var) || --other_uses.at(source.get()) == 0) wanted.insert(source);
      }
    }
  }

  Magnitudes magnitudes_;
  /// What leaves its block, or goes into a call or a structure, and so keeps its type.
  std::unordered_set<Var> kept_;
  std::unordered_set<Var> picked_from_kept_;
  std::unordered_set<Var> products_, rounded_;
};

}  // namespace

ir::Module round_operands_to_float16(const ir::Module& module) {
  return rewrite(module, Rounder(module));
}

}  // namespace supple::passes
