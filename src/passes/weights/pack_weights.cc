// Weight packing.
//
// Convolutions, and products with a constant right operand, take their weights in panels that the
// micro-kernels read in order. Weights that were widened from 16-bit floats stay narrow, and so do
// a product's quantized ones. A convolution with one tap is a matrix product, and one with narrow
// groups is marked as depthwise and needs no packing.

#include "passes/passes.h"
#include "passes/weights/convolutions.h"
#include "passes/weights/quantized.h"

namespace supple::passes {
namespace {

using Result = std::optional<Tensor>;
using Kind = ops::WeightFormat::Kind;

/// Shorter blocks of quantized weights save no memory.
constexpr int64_t kMinBlock = 8;

class Packer {
 public:
  explicit Packer(const target::Target& target) : target_(target) {}

  Result operator()(const Application& app) {
    if (app.is(ops::kMatmul)) return matmul(app.operands[0], app.operands[1]);
    if (app.is(ops::kConv)) return conv(app);
    return std::nullopt;
  }

 private:
  ops::Packing plain(DType type) const {
    return {&choose_micro_kernel(target_, Kind::Plain), target_.panel_width(type)};
  }

  Tensor matmul(const Tensor& a, Tensor b) {
    if (!constants_.contains(b.var()) || constants_.contains(a.var())) return ops::matmul(a, b);
    const Shape shape = b.shape();
    if (b.rank() <= a.rank() && product(ops::leading(shape, 2)) == Dim(1)) {
      b = reshape(b, {shape.end() - 2, shape.end()});
    }
    if (const auto q = is_float(a.dtype()) && b.rank() == 2 ? as_quantized(b) : std::nullopt) {
      if (const Result product = by_blocks(a, *q)) return *product;
    }
    const ops::Packing packing = plain(b.dtype());
    return ops::make(ops::kPackedMatmul, {a, packing.pack(before_widening(b))},
                     {packing, shape.back()});
  }

  Result by_blocks(const Tensor& a, const Quantized& q) const {
    const int64_t depth = q.values.dim(0).constant().value_or(0);
    const int64_t block = q.is_uniform(0) ? depth : q.block;
    if (q.block_axis > 0 || block < kMinBlock) return std::nullopt;
    const DType type = q.values.dtype();
    ops::Packing packing{&choose_micro_kernel(target_, Kind::Scaled, info(type).bits),
                         target_.panel_width(DType::F32), block};
    const auto for_blocks = [&](const Tensor& x) {
      return in_panels(broadcast_to(x, {shape::ceil_div(depth, block), q.values.dim(1)}),
                       packing.width);
    };
    // The values and their zero point move into the format's range.
    const ops::WeightFormat& format = packing.format();
    const double shift = is_signed(type) ? format.middle() : format.least;
    std::vector<Tensor> operands{a, packing.pack(cast(q.values, DType::I32) + shift),
                                 for_blocks(before_widening(q.scale))};
    const Tensor zero = q.zero + shift;
    packing.has_zeros = scalar_value(zero.var()) != format.middle();
    if (packing.has_zeros)
      operands.push_back(for_blocks(q.has_whole_zero ? cast(zero, DType::I8) : zero));
    return ops::make(ops::kPackedMatmul, operands, {packing, q.values.dim(1)});
  }

  Tensor conv(const Application& app) {
    const Tensor& x = app.operands[0];
    const Tensor& weights = app.operands[1];
    const Shape shape = weights.shape();
    ops::ConvAttributes given = app.as(ops::kConv);
    given.is_depthwise = has_narrow_groups(target_, weights, given.groups);
    if (given.is_depthwise) return ops::make(ops::kConv, app.operands, given);
    if (const auto pixels = sampled_pixels(app, x)) {
      return matmul(*pixels, reshape(weights, {shape.end() - 2, shape.end()}));
    }
    const ops::Packing packing = plain(weights.dtype());
    const Tensor panels = packing.pack(group_matrices(before_widening(weights), given.groups));
    return ops::make(ops::kPackedConv, {x, panels}, {packing, shape, given});
  }

  target::Target target_;
  Constants constants_;
};

}  // namespace

ir::Module pack_weights(const ir::Module& module, const target::Target& target) {
  return rewrite(module, Packer(target));
}

}  // namespace supple::passes
