#include "passes/weights/scaled_product.h"

#include "passes/weights/narrow_exactly.h"

namespace supple::passes {

std::optional<int64_t> scaled_block(const Quantized& weights) {
  constexpr int64_t kLeast = 8;  // Shorter blocks save no memory.
  const int64_t block =
      weights.is_uniform(0) ? weights.values.dim(0).constant().value_or(0) : weights.block;
  return weights.block_axis > 0 || block < kLeast ? std::nullopt : std::optional(block);
}

std::vector<Tensor> scaled_operands(const Tensor& a, const Quantized& weights,
                                    const target::Target& target, ops::Packing& packing) {
  const Tensor& values = weights.values;
  const auto for_blocks = [&](const Tensor& x) {
    return in_panels(broadcast_to(x, {ceil_div(values.dim(0), *packing.block), values.dim(1)}),
                     packing.width);
  };
  Tensor scales = before_widening(weights.scale);
  const auto narrow = weights.is_uniform(0) ? std::nullopt : exact_half(scales, target);
  if (narrow) scales = cast(scales, *narrow);
  // The values and their zero point move into the format's range.
  const ops::WeightFormat& format = packing.format();
  const double shift = is_signed(values.dtype()) ? format.middle() : format.least;
  std::vector<Tensor> operands{a, packing.pack(cast(values, DType::I32) + shift),
                               for_blocks(scales)};
  const Tensor zero = weights.zero + shift;
  packing.has_zeros = scalar_value(zero.var()) != format.middle();
  const DType byte = format.least < 0 || format.bits < 8 ? DType::I8 : DType::U8;
  if (packing.has_zeros)
    operands.push_back(for_blocks(weights.has_whole_zero ? cast(zero, byte) : zero));
  return operands;
}

}  // namespace supple::passes
