// Weight packing.
//
// Convolutions, and products with a constant right operand, take their weights in panels that the
// micro-kernels read in order. Weights that were widened from 16-bit floats stay narrow, and so do
// a product's quantized ones. A convolution with one tap is a matrix product, and one with narrow
// groups needs no packing.

#include "passes/weights/convolutions.h"
#include "passes/passes.h"
#include "passes/weights/quantized.h"

namespace supple::passes {
namespace {

using Result = std::optional<Tensor>;

/// Shorter blocks of quantized weights save no memory.
constexpr int64_t kMinBlock = 8;

class Packer {
 public:
  explicit Packer(const target::Target& target) : target_(target) {}

  Result operator()(const Site& site) {
    if (site.is("matmul")) return matmul(site.operands[0], site.operands[1]);
    if (site.is("conv")) return conv(site);
    return std::nullopt;
  }

 private:
  Tensor packed(const Tensor& matrix) const {
    return in_panels(matrix, target_.panel_width(matrix.dtype()));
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
    return ops::make("matmul_packed", {a, packed(before_widening(b))},
                     {{"columns", Shape{shape.back()}}});
  }

  Result by_blocks(const Tensor& a, const Quantized& q) const {
    const int64_t depth = q.values.dim(0).constant().value_or(0);
    const int64_t block = q.is_uniform(0) ? depth : q.block;
    if (q.block_axis > 0 || block < kMinBlock) return std::nullopt;
    const int64_t width = target_.panel_width(DType::F32);
    const auto for_blocks = [&](const Tensor& x) {
      return in_panels(broadcast_to(x, {shape::ceil_div(depth, block), q.values.dim(1)}), width);
    };
    // Nibbles are stored unsigned, and bytes signed.
    const bool has_nibbles = info(q.values.dtype()).bits <= 4;
    const bool has_sign = is_signed(q.values.dtype());
    const double shift = has_nibbles ? (has_sign ? 8 : 0) : (has_sign ? 0 : -128);
    Tensor weights = in_panels(
        cast(cast(q.values, DType::I32) + shift, has_nibbles ? DType::U8 : DType::I8), width);
    if (has_nibbles) {
      weights = slice(weights, 2, 0, width / 2) + slice(weights, 2, width / 2, width / 2) * 16;
    }
    std::vector<Tensor> operands{a, weights, for_blocks(before_widening(q.scale))};
    const Tensor zero = q.zero + shift;
    if (scalar_value(zero.var()) != (has_nibbles ? 8.0 : 0.0)) {
      operands.push_back(for_blocks(q.has_whole_zero ? cast(zero, DType::I8) : zero));
    }
    return ops::make("matmul_blocks", operands,
                     {{"columns", Shape{q.values.dim(1)}},
                      {"bits", Shape{has_nibbles ? 4 : 8}},
                      {"block", Shape{block}}});
  }

  Result conv(const Site& site) {
    const Tensor& x = site.operands[0];
    const Tensor& weights = site.operands[1];
    const Shape shape = weights.shape();
    const int64_t groups = site.attributes.integer("groups");
    if (has_narrow_groups(target_, weights, groups)) return std::nullopt;
    if (const auto pixels = sampled_pixels(site, x)) {
      return matmul(*pixels, reshape(weights, {shape.end() - 2, shape.end()}));
    }

    Site made{site.builder, nullptr, *ops::find("conv_packed"), {x}, site.attributes};
    made.attributes.emplace("weights", shape);
    made.operands.push_back(packed(group_matrices(before_widening(weights), groups)));
    return made.apply();
  }

  target::Target target_;
  Constants constants_;
};

}  // namespace

ir::Module pack_weights(const ir::Module& module, const target::Target& target) {
  return rewrite(module, Packer(target));
}

}  // namespace supple::passes
