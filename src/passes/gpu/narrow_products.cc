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

/// `x` as `type`, converted before the last few `steps` that only move its elements. If it has that
/// type already, the conversion that gave it moves there.
Tensor converted_early(const Tensor& x, DType type, int steps = 12) {
  using namespace ops;
  if (steps == 0) return cast(x, type);
  if (const auto rounding = x.dtype() == type ? defined_by(x, kCast) : std::nullopt) {
    const Tensor& wide = rounding->operands[0];
    return wide.dtype() == DType::F32 ? converted_early(wide, type, steps - 1) : x;
  }
  if (auto moved = defined_by(x, {kReshape, kTranspose, kBroadcast, kSlice, kPad})) {
    for (Tensor& operand : moved->operands) operand = converted_early(operand, type, steps - 1);
    return moved->apply();
  }
  // A table that lies in memory anyway would take a pass of its own.
  if (auto picked = defined_by(x, kGather); picked && picked->operands[0].var()->as<ir::Apply>()) {
    picked->operands[0] = converted_early(picked->operands[0], type, steps - 1);
    return picked->apply();
  }
  return cast(x, type);
}

std::optional<Tensor> narrow(const Application& app) {
  if (!app.is(ops::kMatmul) && !app.is(ops::kConv)) return std::nullopt;
  Application made = app;
  for (Tensor& operand : made.operands) operand = before_widening(operand);
  const DType type = made.operands[0].dtype();
  if (type == app.operands[0].dtype() || type != made.operands[1].dtype()) return std::nullopt;
  for (Tensor& operand : made.operands) operand = converted_early(operand, type);
  return widening(made).apply();
}

}  // namespace

ir::Module narrow_products(const ir::Module& module) { return rewrite(module, narrow); }

}  // namespace supple::passes
