#pragma once

#include "passes/weights/quantized.h"

namespace supple::passes {

/// How many positions of the depth share a scale in the matrix `weights`, if a packed product can
/// keep it narrow.
std::optional<int64_t> scaled_block(const Quantized& weights);

/// The operands of the packed product of `a` and `weights`. It notes in `packing` whether there
/// are zero points among them.
std::vector<Tensor> scaled_operands(const Tensor& a, const Quantized& weights,
                                    const target::Target& target, ops::Packing& packing);

}  // namespace supple::passes
