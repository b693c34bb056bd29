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
  for (const char* name : {"transpose", "reshape"}) {
    auto moved = defined_by(x, name);
    const auto inner = moved ? as_scaled(moved->operands[0], steps - 1) : std::nullopt;
    if (!inner) continue;
    moved->operands[0] = inner->x;
    return Scaled{moved->apply(), inner->scale};
  }
  const auto quotient = defined_by(x, "div");
  const auto site = quotient ? quotient : defined_by(x, "mul");
  if (!site || site->operands[0].rank() != x.rank()) return std::nullopt;
  const double number = scalar_value(site->operands[1].var()).value_or(0);
  const double scale = quotient ? 1 / number : number;
  if (std::abs(scale) >= kLeastScale && std::abs(scale) <= 1)
    return Scaled{site->operands[0], scale};
  return std::nullopt;
}

std::optional<Tensor> lift(const Site& site) {
  if (!site.is("matmul") || site.operands[0].dtype() != DType::F32) return std::nullopt;
  Site plain = site;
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
