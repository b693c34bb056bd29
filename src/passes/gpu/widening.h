#pragma once

#include "passes/rewrite.h"

namespace supple::passes {

/// The `matmul` or `conv` `product`, with a result of the type that its sums have.
inline Application widening(Application product) {
  if (product.is(ops::kMatmul)) {
    product.attributes = ops::kMatmul.encode({.widens = true});
    return product;
  }
  ops::ConvAttributes conv = product.as(ops::kConv);
  conv.widens = true;
  product.attributes = ops::kConv.encode(conv);
  return product;
}

}  // namespace supple::passes
