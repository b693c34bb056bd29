// Stores float32 weights in 16 bits where that loses nothing.
//
// A model that was trained in bfloat16 or float16 is often exported as float32, with zeros in the
// low bits of every weight. A product of few rows takes as long as reading its weights, so it then
// takes half as long. Its results stay the same, bit for bit.

#include "passes/weights/narrow_exactly.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "passes/passes.h"

namespace supple::passes {
namespace {

/// A smaller matrix stays in the caches.
constexpr int64_t kLeastElements = int64_t{1} << 16;
constexpr int kMostSteps = 6;

bool is_bfloat16(float x) { return (std::bit_cast<uint32_t>(x) & 0xffff) == 0 && !std::isnan(x); }

bool is_float16(float x) {
  constexpr float kLargest = 65504;
  const float size = std::abs(x);
  const float in_least_steps = size * 0x1p24F;
  return (std::bit_cast<uint32_t>(x) & 0x1fff) == 0 && size <= kLargest &&
         (size >= 0x1p-14F ||
          static_cast<float>(static_cast<int>(in_least_steps)) == in_least_steps);
}

template <auto fits>
bool all_fit(const Var& var, int steps = kMostSteps) {
  if (const auto* constant = var->as<ir::Constant>()) {
    const std::span elements(reinterpret_cast<const float*>(constant->data.get()),
                             product(var->tensor().shape).constant().value_or(0));
    return std::ranges::all_of(elements, [](float x) { return fits(x); });
  }
  return steps > 0 &&
         ops::is_any_of(var, {ops::kTranspose, ops::kReshape, ops::kSlice, ops::kConcat}) &&
         std::ranges::all_of(var->as<ir::Apply>()->operands,
                             [&](const Var& operand) { return all_fit<fits>(operand, steps - 1); });
}

}  // namespace

std::optional<DType> exact_half(const Tensor& x, const target::Target& target) {
  if (x.dtype() != DType::F32) return std::nullopt;
  if (all_fit<is_bfloat16>(x.var())) return DType::BF16;
  return target.keeps_float16 && all_fit<is_float16>(x.var()) ? std::optional(DType::F16)
                                                              : std::nullopt;
}

ir::Module narrow_exactly(const ir::Module& module, const target::Target& target) {
  return rewrite(module, [&](const Application& app) -> std::optional<Tensor> {
    if (!app.is(ops::kMatmul) || app.operands[1].size().constant() < kLeastElements)
      return std::nullopt;
    const auto narrow = exact_half(app.operands[1], target);
    if (!narrow) return std::nullopt;
    Application product = app;
    product.operands[1] = cast(cast(app.operands[1], *narrow), DType::F32);
    return product.apply();
  });
}

}  // namespace supple::passes
