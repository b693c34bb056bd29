#pragma once

#include "ops/ops.h"

/// Element-wise functions of floats that keep their digits in the tails. kernel/approximate.h has
/// their formulas.
namespace supple::ops {

/// Unlike `exp`, it gives subnormal results too. A softmax has no use for those, and they would
/// slow down the product that reads it.
Tensor gradual_exp(const Tensor& x);
Tensor expm1(const Tensor& x);
Tensor log1p(const Tensor& x);
Tensor gelu(const Tensor& x);

}  // namespace supple::ops
