#pragma once

#include <optional>

#include "nn/tensors.h"

/// Attention whose memory is a matrix S for each head, in place of a cache. At each position:
///
///   S = decay * S
///   S = S + key x value                        without a rate
///   S = S + key x rate * (value - key . S)     with one, which is the delta rule
///   result = query . S
namespace supple::nn {

/// All are [positions, batch, heads, ...], of one type. The caller has checked the shapes.
struct LinearAttentionInputs {
  Tensor query;                      ///< [..., queries that share a head, key size].
  Tensor key;                        ///< [..., 1, key size].
  Tensor value;                      ///< [..., 1, value size].
  std::optional<Tensor> decay = {};  ///< [..., 1, key size or 1].
  std::optional<Tensor> rate = {};   ///< [..., 1, 1].
};

struct LinearAttention {
  Tensor result;  ///< [positions, batch, heads, queries that share a head, value size].
  Tensor state;   ///< After the last position.
};

/// `state` is [batch, heads, key size, value size].
LinearAttention linear_attention(const LinearAttentionInputs& inputs, const Tensor& state);

}  // namespace supple::nn
