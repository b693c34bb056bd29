// Weight packing.
//
// Convolutions, and products with a constant right operand, take their weights in panels that the
// micro-kernels read in order. Weights that were widened from 16-bit floats stay narrow, and so do
// a product's quantized ones, which multiply 8-bit integers where that is allowed. A convolution
// with one tap is a matrix product, and one with narrow groups is marked as depthwise and needs no
// packing.

#include "ops/rounding.h"
#include "ops/winograd.h"
#include "passes/passes.h"
#include "passes/weights/convolutions.h"
#include "passes/weights/quantized.h"
#include "passes/weights/scaled_product.h"

namespace supple::passes {
namespace {

using Result = std::optional<Tensor>;
using Kind = ops::WeightFormat::Kind;

/// Of a window that is filtered a channel at a time.
constexpr int64_t kMostTaps = 64;

class Packer {
 public:
  Packer(const target::Target& target, std::optional<bool> rounds, bool in_bfloat16)
      : target_(target),
        rounds_(rounds),
        in_bfloat16_(in_bfloat16 && has_micro_kernel(target, Kind::BFloat16)) {}

  Result operator()(const Application& app) {
    if (app.is(ops::kMatmul))
      return matmul(app.operands[0], app.operands[1], app.as(ops::kMatmul).may_round);
    if (app.is(ops::kConv)) return conv(app);
    return std::nullopt;
  }

 private:
  /// Columns that fill one vector at most get panels of that width.
  ops::Packing plain(DType type, const Dim& columns, int bits = 0) const {
    if (bits == 0 && prove(le(columns, target_.lanes(type))))
      return {&choose_micro_kernel(target_, Kind::Plain, 0, 1), target_.lanes(type)};
    return {&choose_micro_kernel(target_, Kind::Plain, bits), target_.panel_width(type)};
  }

  /// The packing for float32 `weights` that are to be rounded, if they are.
  std::optional<ops::Packing> rounded(const Tensor& weights, const Dim& depth, const Dim& columns) {
    // Rounding the left operand takes as long as multiplying it by a few vectors of columns.
    constexpr int64_t kLeastSize = 32;
    if (!in_bfloat16_ || weights.dtype() != DType::F32 || !constants_.contains(weights.var()) ||
        !prove(ge(shape::min(depth, columns), kLeastSize))) {
      return std::nullopt;
    }
    return ops::Packing{&choose_micro_kernel(target_, Kind::BFloat16),
                        target_.panel_width(DType::F32)};
  }

  Tensor matmul(const Tensor& a, Tensor b, bool may_round = false) {
    if (!constants_.contains(b.var()) || constants_.contains(a.var())) return ops::matmul(a, b);
    const Shape shape = b.shape();
    if (b.rank() <= a.rank() && product(ops::leading(shape, 2)) == Dim(1)) {
      b = reshape(b, {shape.end() - 2, shape.end()});
    }
    if (const auto q = is_float(a.dtype()) && b.rank() == 2 ? as_quantized(b) : std::nullopt) {
      if (const Result product = by_blocks(a, *q, rounds_.value_or(may_round))) return *product;
    }
    const Tensor narrow = before_widening(b);
    const bool has_pairs = narrow.dtype() == DType::BF16 && b.dtype() == DType::F32;
    const ops::Packing packing = rounded(b, shape.end()[-2], shape.back())
                                     .value_or(plain(b.dtype(), shape.back(), has_pairs ? 16 : 0));
    return ops::make(ops::kPackedMatmul, {a, packing.pack(narrow)}, {packing, shape.back()});
  }

  Result by_blocks(const Tensor& a, const Quantized& q, bool rounds) const {
    const int64_t depth = q.values.dim(0).constant().value_or(0);
    const auto block = scaled_block(q);
    if (!block) return std::nullopt;
    const int64_t run = ops::rounded_run(*block);
    const Kind kind = rounds && run > 0 && depth % run == 0 ? Kind::Rounded : Kind::Scaled;
    ops::Packing packing{&choose_micro_kernel(target_, kind, info(q.values.dtype()).bits),
                         target_.panel_width(DType::F32), block};
    const std::vector<Tensor> operands = scaled_operands(a, q, target_, packing);
    return ops::make(ops::kPackedMatmul, operands, {packing, q.values.dim(1)});
  }

  Tensor conv(const Application& app) {
    const Tensor& x = app.operands[0];
    const Tensor& weights = app.operands[1];
    const Shape shape = weights.shape();
    ops::ConvAttributes given = app.as(ops::kConv);
    given.is_depthwise = has_narrow_groups(target_, weights, given);
    if (given.is_depthwise) return ops::make(ops::kConv, app.operands, given);
    if (const auto pixels = sampled_pixels(app, x)) {
      return matmul(*pixels, reshape(weights, {shape.end() - 2, shape.end()}));
    }
    // One output would fill one lane, so each channel is filtered by itself and they are added up.
    if (given.groups == 1 && shape.back() == Dim(1) && weights.dtype() == DType::F32 &&
        shape.end()[-2].constant() >= target_.lanes(DType::F32) &&
        prove(le(product(ops::leading(shape, 2)), kMostTaps))) {
      given.groups = *shape.end()[-2].constant();
      given.is_depthwise = true;
      const Tensor filters =
          reshape(weights, ops::joined(ops::leading(shape, 2), {1, given.groups}));
      return sum(ops::make(ops::kConv, {x, filters}, given), {x.rank() - 1});
    }
    const Dim columns = shape.back() / given.groups;
    ops::Packing packing = plain(weights.dtype(), columns);
    // Along two axes, Winograd's algorithm saves more than rounding does.
    const auto form = ops::winograd::form_of({given, shape});
    if (!form || form->points() == ops::winograd::kPoints || form->rounds.size() > 3)
      packing = rounded(weights, product(ops::leading(shape)), columns).value_or(packing);
    const Tensor panels = packing.pack(group_matrices(before_widening(weights), given.groups));
    return ops::make(ops::kPackedConv, {x, panels}, {packing, shape, given});
  }

  target::Target target_;
  std::optional<bool> rounds_;
  bool in_bfloat16_;
  Constants constants_;
};

}  // namespace

ir::Module pack_weights(const ir::Module& module, const target::Target& target,
                        std::optional<bool> rounds, bool in_bfloat16) {
  return rewrite(module, Packer(target, rounds, in_bfloat16));
}

}  // namespace supple::passes
