#pragma once

#include "ops/definition.h"

namespace supple::ops {

/// The weight of a packed contraction at position `k` of the depth, in column `within` of a `panel`
/// of the matrix at `batch`. It has its zero point and its scale applied.
Expr packed_weight(const Use& use, const Packing& packing, const Shape& batch, const Dim& k,
                   const Dim& panel, const Dim& within);

}  // namespace supple::ops
