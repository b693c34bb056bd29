#pragma once

#include "nn/tensors.h"

/// Narrow integers that share bytes.
namespace supple::nn {

/// The first `count` numbers of 2, 4 or 8 `bits` along the last axis of `bytes`, lowest bits first.
/// They have the narrowest type that the packing of weights knows.
Tensor bit_fields(const Tensor& bytes, int64_t bits, const Dim& count);

}  // namespace supple::nn
