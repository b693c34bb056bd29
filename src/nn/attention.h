#pragma once

#include <optional>

#include "nn/softmax.h"

/// The steps of attention. Queries, keys and values
/// are [batch, heads, positions, size], and scores [batch, heads, queries, keys]. They are two
/// GEMMs with row-wise work between them, which the fusion pass makes into one kernel.
namespace supple::nn {

/// [batch, positions, heads * size] to [batch, heads, positions, size], and back.
Tensor split_heads(const Tensor& x, const Dim& heads);
Tensor merge_heads(const Tensor& x);

/// Scaled products, in at least single precision. Neighbouring heads of `query` may share a head of
/// `key`. Without a `scale`, they are divided by the root of a head's size.
Tensor attention_scores(const Tensor& query, const Tensor& key, std::optional<double> scale);

/// `scores`, limited smoothly to within `cap` of 0 if that is positive.
Tensor soft_capped(const Tensor& scores, double cap);

/// `scores` plus a `bias` that broadcasts to them.
Tensor biased(const Tensor& scores, const Tensor& bias);

/// `scores`, with minus infinity where `is_seen` is false.
Tensor masked(const Tensor& scores, const Tensor& is_seen);

/// The position of each score's key, and of its query.
Tensor key_position(const Tensor& scores);
Tensor query_position(const Tensor& scores);

/// `scores` without the keys that come after their query, where `past` keys precede the first.
Tensor causal(const Tensor& scores, const Dim& past);

/// How many keys before and after its own position a query sees, where there is a limit.
struct KeyWindow {
  std::optional<int64_t> left, right;
};

/// `scores` without the keys outside `window`. The first query lies at position `offset` among the
/// keys, which may differ from sample to sample.
Tensor within_window(Tensor scores, const KeyWindow& window, const Tensor& offset);

/// Softmax over the keys. A row with nothing to see has weights of 0.
inline Tensor attention_weights(const Tensor& scores, const std::optional<Tensor>& sink = {}) {
  return softmax(scores, {3}, {.zeros_masked_rows = true, .sink = sink});
}

/// The weighted sums of `value`, in its type.
Tensor weighted_values(const Tensor& weights, const Tensor& value);

/// Turns pairs from the start of the last axis of `x`, as many as `cosine` and `sine` have on
/// theirs. A pair is two neighbours if `is_interleaved`, and otherwise one from each half.
Tensor rotate(const Tensor& x, const Tensor& cosine, const Tensor& sine, bool is_interleaved);

struct RotaryOptions {
  Dim heads;             ///< Of an input that has them merged.
  int64_t features = 0;  ///< How many of each head are turned. 0 stands for all.
  bool is_interleaved = false;
};

/// Rotates `x` of [batch, heads, positions, size] or [batch, positions, heads * size] by tables of
/// [batch or 1, positions, pairs].
Tensor embed_rotary(const Tensor& x, const Tensor& cosine, const Tensor& sine,
                    const RotaryOptions& options);

}  // namespace supple::nn
