#pragma once

#include <optional>

#include "onnx/node.h"

/// The steps of attention, which ONNX's and ONNX Runtime's operators share. Queries, keys and
/// values are [batch, heads, positions, size], and scores [batch, heads, queries, keys]. They are
/// plain products with row-wise work between them, which the fusion pass makes into one kernel.
namespace supple::importer {

/// [batch, positions, heads * size] to [batch, heads, positions, size], and back.
Tensor split_heads(const Tensor& x, const Dim& heads);
Tensor merge_heads(const Tensor& x);

/// Scaled products, in at least single precision. Neighbouring heads of `query` may share a head of
/// `key`. Without a `scale`, they are divided by the root of a head's size.
Tensor attention_scores(const Tensor& query, const Tensor& key, std::optional<double> scale);

/// `scores`, limited by the node's softcap.
Tensor soft_capped(const Node& node, const Tensor& scores);

/// `scores` plus a `bias` that broadcasts to them.
Tensor biased(const Tensor& scores, const Tensor& bias);

/// `scores`, with minus infinity where `is_seen` is false.
Tensor masked(const Tensor& scores, const Tensor& is_seen);

/// The position of each score's key, and of its query.
Tensor key_position(const Tensor& scores);
Tensor query_position(const Tensor& scores);

/// `scores` without the keys that come after their query, where `past` keys precede the first.
Tensor causal(const Tensor& scores, const Dim& past);

/// Softmax over the keys. A `sink` is one more score, whose weight is dropped. A row with nothing
/// to see has weights of 0.
Tensor attention_weights(const Tensor& scores, const std::optional<Tensor>& sink = {});

/// The weighted sums of `value`, in its type.
Tensor weighted_values(const Tensor& weights, const Tensor& value);

/// Turns pairs from the start of the last axis of `x`, as many as `cosine` and `sine` have on
/// theirs. A pair is two neighbours if `is_interleaved`, and otherwise one from each half.
Tensor rotate(const Tensor& x, const Tensor& cosine, const Tensor& sine, bool is_interleaved);

/// Rotates `x` of [batch, heads, positions, size] or [batch, positions, `heads` * size] by tables
/// of [batch or 1, positions, pairs], with the node's interleaved and rotary_embedding_dim.
Tensor embed_rotary(const Node& node, const Tensor& x, const Dim& heads, const Tensor& cosine,
                    const Tensor& sine);

}  // namespace supple::importer
