#pragma once

#include <optional>

#include "nn/tensors.h"

/// Softmax, of float32 or float64. The largest element is subtracted first, so no power overflows.
namespace supple::nn {

/// The elements along all of `axes` together sum to 1.
Tensor softmax(const Tensor& x, const Axes& axes);
Tensor log_softmax(const Tensor& x, const Axes& axes);

/// Softmax over the keys of [batch, heads, queries, keys]. A `sink` is one more score, whose weight
/// is dropped. A row with nothing to see has weights of 0.
Tensor attention_weights(const Tensor& scores, const std::optional<Tensor>& sink = {});

}  // namespace supple::nn
