// Keeps the quantized weights of a GPU's products narrow.
//
// They become one panel of words, each with a few positions of one column. A thread widens a word
// on its way into a tile, where it is one vector along the depth and has one scale.

#include <optional>

#include "kernel/gpu.h"
#include "passes/passes.h"
#include "passes/weights/scaled_product.h"

namespace supple::passes {

ir::Module pack_quantized(const ir::Module& module, const target::Target& target) {
  Constants constants;
  return rewrite(module, [&](const Application& app) -> std::optional<Tensor> {
    if (!app.is(ops::kMatmul)) return std::nullopt;
    const Tensor& a = app.operands[0];
    const Tensor& b = app.operands[1];
    if (compute_type(a.dtype()) != DType::F32 || b.rank() != 2 || !constants.contains(b.var()) ||
        constants.contains(a.var()))
      return std::nullopt;
    const auto weights = as_quantized(b);
    const auto block = weights ? scaled_block(*weights) : std::nullopt;
    const auto width = round_up(b.dim(1), kernel::gpu::kVectorBytes).constant();
    if (!block || width.value_or(0) == 0) return std::nullopt;
    ops::Packing packing{&choose_micro_kernel(target, ops::WeightFormat::Kind::Scaled,
                                              info(weights->values.dtype()).bits, /*vectors=*/0),
                         *width, block};
    const std::vector<Tensor> operands = scaled_operands(a, *weights, target, packing);
    return ops::make(ops::kPackedMatmul, operands,
                     {packing, b.dim(1), app.as(ops::kMatmul).widens});
  });
}

}  // namespace supple::passes
