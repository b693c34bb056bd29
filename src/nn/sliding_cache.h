#pragma once

#include "nn/tensors.h"

/// A key-value cache of a fixed capacity, for attention that looks back over a window. It has its
/// positions in order from row 0. When it is full, a new position evicts all that it cannot see.
namespace supple::nn {

/// The position in row 0, once `length` positions have entered the cache.
Tensor first_resident(const Tensor& length, const Dim& capacity, int64_t window);

/// `count` entries along `axis` of `x`, whose rank is 4, from each sample's `first` on. That is
/// [batch, 1, 1, 1], and the batch of `x` may be 1. The last entry stands for those beyond it.
Tensor entries_from(const Tensor& x, int64_t axis, const Tensor& first, const Dim& count);

}  // namespace supple::nn
