#pragma once

#include <functional>

#include "nn/tensors.h"

/// A mixture of experts. Each token passes only through the experts that are chosen for it.
namespace supple::nn {

/// For each row of `scores` [tokens, experts], its `k` best experts. Of two with equal scores, the
/// later one is better.
Tensor choose_experts(const Tensor& scores, int64_t k);

/// The entries of `values` [tokens, experts] for the experts `chosen` [tokens, k].
Tensor of_chosen(const Tensor& values, const Tensor& chosen);

/// Applies the expert `number` to `rows` [some tokens, features], and keeps their shape.
using Expert = std::function<Tensor(const Dim& number, const Tensor& rows)>;

struct Routes {
  Dim experts;
  Tensor chosen;   ///< int64 [tokens, k], each below `experts`.
  Tensor weights;  ///< [tokens, k].
};

/// The weighted sum of the chosen experts' results, for each row of `x` [tokens, features].
Tensor mix_experts(const Tensor& x, const Routes& routes, const Expert& expert);

}  // namespace supple::nn
