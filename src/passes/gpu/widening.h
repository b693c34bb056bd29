#pragma once

#include "passes/rewrite.h"

namespace supple::passes {

/// A `product`, which is a `matmul`, plain or packed, or a `conv`, with a result of the type that
/// its sums have.
inline Application widening(Application product) {
  if (product.is(ops::kMatmul)) {
    product.attributes = ops::kMatmul.encode({.widens = true});
    return product;
  }
  if (product.is(ops::kPackedMatmul)) {
    ops::PackedMatmulAttributes packed = product.as(ops::kPackedMatmul);
    packed.widens = true;
    product.attributes = ops::kPackedMatmul.encode(packed);
    return product;
  }
  ops::ConvAttributes conv = product.as(ops::kConv);
  conv.widens = true;
  product.attributes = ops::kConv.encode(conv);
  return product;
}

}  // namespace supple::passes
