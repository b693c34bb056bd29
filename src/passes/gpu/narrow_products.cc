// Gives a GPU's products the 16-bit operands that theirs were widened from.
//
// Tensor cores multiply those exactly and sum in float32, so only the order of adding changes. An
// operand is rounded before it is rearranged, so that it crosses memory in half the bytes.

#include <optional>

#include "passes/gpu/widening.h"
#include "passes/passes.h"
#include "passes/rewrite.h"
#include "passes/weights/quantized.h"

namespace supple::passes {
namespace {

/// `x` as `type`, converted before the last few `steps` that only move its elements.
Tensor converted_early(const Tensor& x, DType type, int steps = 8) {
  using namespace ops;
  if (auto moved = steps > 0 ? defined_by(x, {kReshape, kTranspose, kBroadcast, kSlice, kPad})
                             : std::nullopt) {
    for (Tensor& operand : moved->operands) operand = converted_early(operand, type, steps - 1);
    return moved->apply();
  }
  return cast(x, type);
}

std::optional<Tensor> narrow(const Application& app) {
  if (!app.is(ops::kMatmul) && !app.is(ops::kConv)) return std::nullopt;
  Application made = app;
  for (Tensor& operand : made.operands) operand = before_widening(operand);
  const DType type = made.operands[0].dtype();
  if (type == app.operands[0].dtype() || type != made.operands[1].dtype()) return std::nullopt;
  for (Tensor& operand : made.operands) {
    if (const auto rounding = defined_by(operand, ops::kCast)) {
      operand = converted_early(rounding->operands[0], type);
    }
  }
  return widening(made).apply();
}

}  // namespace

ir::Module narrow_products(const ir::Module& module) { return rewrite(module, narrow); }

}  // namespace supple::passes
