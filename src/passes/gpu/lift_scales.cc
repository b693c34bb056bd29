// Applies the scale of a product's operand to its result instead.
//
// Attention scales its queries and keys. A GPU copies an operand in the background only if nothing
// is computed on the way, while one more multiplication in the epilogue is free. This changes
// rounding as another order of adding does. Only modest scales move, so the sums stay in range.

#include <cmath>
#include <optional>

#include "passes/passes.h"
#include "passes/rewrite.h"

namespace supple::passes {
namespace {

constexpr double kLeastScale = 1.0 / 16;

struct Scaled {
  Tensor x;
  double scale;
};

std::optional<Scaled> as_scaled(const Tensor& x, int steps = 8) {
  if (steps == 0) return std::nullopt;
  if (auto moved = defined_by(x, {ops::kTranspose, ops::kReshape})) {
    const auto inner = as_scaled(moved->operands[0], steps - 1);
    if (!inner) return std::nullopt;
    moved->operands[0] = inner->x;
    return Scaled{moved->apply(), inner->scale};
  }
  const auto app = defined_by(x, {ops::kDiv, ops::kMul});
  if (!app || app->operands[0].rank() != x.rank()) return std::nullopt;
  const double number = scalar_value(app->operands[1].var()).value_or(0);
  const double scale = app->is(ops::kDiv) ? 1 / number : number;
  if (std::abs(scale) >= kLeastScale && std::abs(scale) <= 1)
    return Scaled{app->operands[0], scale};
  return std::nullopt;
}

std::optional<Tensor> lift(const Application& app) {
  if (!app.is(ops::kMatmul) || app.operands[0].dtype() != DType::F32) return std::nullopt;
  Application plain = app;
  double scale = 1;
  for (Tensor& operand : plain.operands) {
    if (const auto scaled = as_scaled(operand)) {
      operand = scaled->x;
      scale *= scaled->scale;
    }
  }
  return scale == 1 ? plain.apply() : plain.apply() * scale;
}

}  // namespace

ir::Module lift_scales(const ir::Module& module) { return rewrite(module, lift); }

}  // namespace supple::passes
