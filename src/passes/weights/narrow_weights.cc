// Stores the float32 weights of matrix products in a narrower form, which loses accuracy.
//
// The pass only rounds the weights and widens them again; packing then finds the narrow form.
// Embedding tables become float16 whatever the form. Weights that float16 cannot hold stay.
//
// For integers, each row of weights (those that one input meets) first loses its mean, and a row
// that varies less than most is stretched. A network may give such a row huge inputs, to use its
// mean as a bias, and these would multiply the rounding errors. The inputs are scaled to match, and
// their product with the means is added back.

#include <algorithm>
#include <cmath>

#include "passes/passes.h"
#include "passes/rewrite.h"

namespace supple::passes {
namespace {

using ops::BinaryOp;
using Result = std::optional<Tensor>;

/// Fewer weights than this stay in the cache anyway.
constexpr int64_t kMinElements = 4096;
/// The largest weight must lie between these.
constexpr float kLeast = 0x1p-10F;
constexpr float kMost = 65504;
constexpr int64_t kNibbleBlock = 32;

/// Infinity, unless `var` only rearranges float32 constants, in a few steps and without NaN.
float largest_magnitude(const Var& var, int steps = 8) {
  float largest = 0;
  if (const auto* constant = var->as<ir::Constant>();
      constant && var->tensor().dtype == DType::F32) {
    const std::span values(reinterpret_cast<const float*>(constant->data.get()),
                           product(var->tensor().shape).constant().value_or(0));
    for (const float value : values) {
      largest = std::isnan(value) ? INFINITY : std::max(largest, std::abs(value));
    }
    return largest;
  }
  const auto* apply = var->as<ir::Apply>();
  if (!apply || steps == 0 || ops::definition(*apply).fusion != ops::Fusion::Movement)
    return INFINITY;
  for (const Var& operand : apply->operands)
    largest = std::max(largest, largest_magnitude(operand, steps - 1));
  return largest;
}

Tensor real(const Tensor& x) { return cast(x, DType::F32); }
Tensor nonzero_or_one(const Tensor& x) { return where(x > 0, x, like(x, 1)); }

/// With a scale for each column.
Tensor through_int8(const Tensor& w) {
  const Tensor scale = nonzero_or_one(reduce(BinaryOp::Max, abs(w), {0}) / 127);
  return real(cast(round(w / scale), DType::I8)) * scale;
}

/// With a zero point and a bfloat16 scale for each block of a column.
Tensor through_int4(const Tensor& w) {
  const Tensor blocks = split_axis(w, 0, kNibbleBlock);
  const Tensor low = min(squeeze(reduce(BinaryOp::Min, blocks, {1}), {1}), 0);
  const Tensor high = max(squeeze(reduce(BinaryOp::Max, blocks, {1}), {1}), 0);
  const Tensor scale = nonzero_or_one(real(cast((high - low) / 15, DType::BF16)));
  const auto nibbles = [](const Tensor& x) {
    return real(cast(clamp(round(x), 0, 15), DType::U4));
  };
  const auto spread = [&](const Tensor& x) { return ops::repeat(x, 0, kNibbleBlock, w.dim(0)); };
  const Tensor zero = spread(nibbles(-low / scale));
  const Tensor step = spread(real(cast(scale, DType::BF16)));
  return (nibbles(w / step + zero) - zero) * step;
}

class Narrower {
 public:
  explicit Narrower(DType type) : type_(type) {}

  Result operator()(Application app) {
    if (app.is(ops::kGather) && suits(app.operands[0]) && !is_constant(app.old)) {
      app.operands[0] = cast(app.operands[0], DType::F16);
      return real(app.apply());
    }
    if (!app.is(ops::kMatmul) || is_constant(app.old) || !suits(app.operands[1]))
      return std::nullopt;
    const Tensor& a = app.operands[0];
    const Tensor& w = app.operands[1];
    if (type_ == DType::F16) return matmul(a, real(cast(w, DType::F16)));

    const Tensor means = mean(w, {1});
    const Tensor centered = w - means;
    const Tensor deviations = sqrt(mean(centered * centered, {1}));
    const Tensor typical = nonzero_or_one(mean(deviations, {0}));
    const Tensor shrunk = min(deviations / typical, 1);
    const Tensor stretched = centered / nonzero_or_one(shrunk);
    const Tensor bias = sum(a * squeeze(means, {1}), {a.rank() - 1});
    const Tensor rounded = type_ == DType::I8 ? through_int8(stretched) : through_int4(stretched);
    return matmul(a * squeeze(shrunk, {1}), rounded) + bias;
  }

 private:
  bool is_constant(const Var& var) { return constants_.contains(var); }

  bool suits(const Tensor& w) {
    if (w.dtype() != DType::F32 || w.rank() != 2 || !is_constant(w.var()) ||
        !prove(ge(w.size(), kMinElements))) {
      return false;
    }
    const float largest = largest_magnitude(w.var());
    return largest >= kLeast && largest <= kMost;
  }

  DType type_;
  Constants constants_;
};

}  // namespace

ir::Module narrow_weights(const ir::Module& module, DType type) {
  return rewrite(module, Narrower(type));
}

}  // namespace supple::passes
