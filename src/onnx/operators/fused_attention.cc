// ONNX Runtime's attention operators.

#include "nn/attention.h"
#include "nn/norms.h"
#include "nn/sliding_cache.h"
#include "nn/softmax.h"
#include "onnx/operators/common.h"
#include "ops/definition.h"

namespace supple::importer {
namespace {

/// A scale of 0 stands for the usual one.
Tensor scaled_scores(const Node& node, const Tensor& query, const Tensor& key) {
  const double scale = node.real("scale", 0);
  return nn::attention_scores(query, key, scale == 0 ? std::nullopt : std::optional(scale));
}

/// Which keys the mask at `index` admits. A vector has each sample's end, and then perhaps its
/// start.
Tensor admitted_keys(const Node& node, int index, const Tensor& scores) {
  const Tensor mask = cast(node.input_of_rank_at_least(index, 1), DType::I64);
  if (mask.rank() > 3) throw Unsupported("a mask of rank 4 is not supported");
  if (mask.rank() > 1) return unsqueeze(mask, axis_range(1, 5 - mask.rank())) > 0;
  const Dim batch = scores.dim(0);
  node.builder().require(
      either(eq(mask.dim(0), batch), eq(mask.dim(0), 2 * batch)),
      message("a mask of ", mask.shape(), " is not supported for a batch of ", batch));
  const Tensor limits = pad(mask, {0}, {2 * batch - mask.dim(0)}, like(mask, 0));
  const Tensor key = nn::key_position(scores);
  const Tensor is_before_end = key < unsqueeze(slice(limits, 0, 0, batch), {1, 2, 3});
  return is_before_end & (key >= unsqueeze(slice(limits, 0, batch, batch), {1, 2, 3}));
}

/// What Attention and MultiHeadAttention share. Their bias is input 5.
Tensor attend(const Node& node, const Tensor& query, const Tensor& key, const Tensor& value,
              int mask, const Dim& past) {
  Tensor scores = scaled_scores(node, query, key);
  if (node.has_input(5)) scores = nn::biased(scores, node.input(5, 4));
  const double filter = node.real("mask_filter_value", -10000);
  if (node.has_input(mask)) {
    const Tensor penalty = like(scores, filter);
    scores = nn::biased(scores, where(admitted_keys(node, mask, scores), like(scores, 0), penalty));
  }
  // A single query sees every key.
  if (node.flag("unidirectional")) {
    scores = nn::causal(scores, select(eq(query.dim(2), 1), key.dim(2), past));
  }
  return nn::merge_heads(nn::weighted_values(nn::attention_weights(scores), value));
}

void refuse_flags(const Node& node, std::initializer_list<const char*> names) {
  for (const char* name : names) {
    if (node.flag(name)) throw Unsupported(str("the attribute '", name, "' is not supported"));
  }
}

Results import_packed_attention(const Node& node) {
  refuse_flags(node, {"do_rotary", "past_present_share_buffer"});
  const Tensor x = node.input(0, 3);
  const Tensor weights = node.input(1, 2);
  Shape widths(3, weights.dim(1) / 3);
  if (node.has("qkv_hidden_sizes")) {
    const Axes listed = node.integers("qkv_hidden_sizes", Axes(3, 0));
    widths.assign(listed.begin(), listed.end());
  }
  node.builder().require(both(eq(widths[0] + widths[1] + widths[2], weights.dim(1)),
                              gt(min(widths[0], min(widths[1], widths[2])), 0)),
                         message("cannot split weights of ", weights.shape(), " into ", widths));
  std::vector<Tensor> parts;
  for (Dim start = 0; const Dim& width : widths) {
    Tensor y = matmul(x, slice(weights, 1, start, width));
    if (node.has_input(2)) {
      y = y + slice(with_shape(node.input(2), {weights.dim(1)}, "the bias"), 0, start, width);
    }
    parts.push_back(nn::split_heads(y, node.integer("num_heads")));
    start = start + width;
  }
  const Dim past = node.has_input(4) ? node.input(4, 5).dim(3) : 0;
  if (node.has_input(4)) {
    const Shape shape = {2, x.dim(0), parts[1].dim(1), past, parts[1].dim(3)};
    const Tensor cache = with_shape(node.input(4), shape, "the past");
    for (int i = 0; i < 2; ++i) {
      parts[1 + i] = ops::concat({squeeze(slice(cache, 0, i, 1), {0}), parts[1 + i]}, 2);
    }
  }
  const Tensor y = attend(node, parts[0], parts[1], parts[2], 3, past);
  if (!node.has_output(1)) return y;
  return {y, ops::concat({unsqueeze(parts[1], {0}), unsqueeze(parts[2], {0})}, 0)};
}

Results import_multi_head_attention(const Node& node) {
  if (!node.has_input(2)) throw Unsupported("packed queries, keys or values are not supported");
  if (node.has_output(3)) throw Unsupported("the output 'qk' is not supported");
  const int64_t heads = node.integer("num_heads");
  const Dim width = node.input(0, 3).dim(2);
  const Dim value_width =
      node.input(2).rank() == 4 ? heads * node.input(2).dim(3) : node.input(2, 3).dim(2);
  const auto part = [&](int index) {
    // Keys and values that are split already have had their bias.
    if (node.input(index).rank() == 4) return node.input(index);
    const Tensor x = node.input(index, 3);
    if (!node.has_input(3)) return nn::split_heads(x, heads);
    const Tensor bias = with_shape(node.input(3), {2 * width + value_width}, "the bias");
    return nn::split_heads(x + slice(bias, 0, index * width, index == 2 ? value_width : width),
                           heads);
  };
  const Tensor query = part(0);
  Tensor key = part(1);
  Tensor value = part(2);
  const bool has_past = node.has_input(6) || node.has_input(7);
  if (has_past) {
    key = ops::concat({node.input(6, 4), key}, 2);
    value = ops::concat({node.input(7, 4), value}, 2);
  }
  return {attend(node, query, key, value, 4, has_past ? node.input(6).dim(2) : 0), key, value};
}

/// A cache of `length` in which each sample has its first `kept` positions from input `index`, then
/// `fresh`, then zeros.
Tensor appended(const Node& node, int index, const Tensor& fresh, const Tensor& kept,
                const Dim& length) {
  const Dim held = node.has_input(index) ? node.input(3, 4).dim(2) : 0;
  const Shape shape = {fresh.dim(0), fresh.dim(1), held, fresh.dim(3)};
  const Tensor past = node.has_input(index)
                          ? with_shape(node.input(index), shape, str("input ", index))
                          : slice(fresh, 2, 0, 0);
  return make(ops::kOverwrite, {past, fresh, flattened(kept)},
              {.axis = 2, .length = length, .clears = true});
}

/// Each head of `x` over its root mean square, times the weights at `index` if there are any.
Tensor normalized_heads(const Node& node, const Tensor& x, int index, const char* own_epsilon) {
  const double epsilon = node.real(own_epsilon, node.real("qk_norm_epsilon", 1e-6));
  if (!node.has_input(14) && !node.has_input(15)) return x;
  const Tensor weights = with_shape(node.input(index), {x.dim(3)}, str("input ", index));
  const Tensor normalized = nn::rms_norm(widened_float(x), {3}, epsilon).value;
  return cast(normalized * widened(weights), x.dtype());
}

Results import_group_query_attention(const Node& node) {
  refuse_flags(node, {"qk_output"});
  for (const char* name : {"k_quant_type", "v_quant_type"}) {
    if (node.option(name, {"NONE", "PER_TENSOR", "PER_CHANNEL"}) == "NONE") continue;
    throw Unsupported(str("the attribute '", name, "' is not supported"));
  }
  ir::Builder& builder = node.builder();
  const int64_t heads = node.integer("num_heads");
  const int64_t shared = node.integer("kv_num_heads");
  if (heads < 1 || shared < 1) throw Error("the numbers of heads must be positive");
  const auto part = [&](int index, int64_t first, int64_t count) {
    if (node.has_input(1)) return nn::split_heads(node.input(index, 3), count);
    return slice(nn::split_heads(node.input(0, 3), heads + 2 * shared), 1, first, count);
  };
  Tensor query = part(0, 0, heads);
  Tensor key = with_shape(part(1, heads, shared),
                          {query.dim(0), shared, query.dim(2), query.dim(3)}, "the key");
  Tensor value = with_shape(part(2, heads + shared, shared), key.shape(), "the value");
  query = normalized_heads(node, query, 14, "q_norm_epsilon");
  key = normalized_heads(node, key, 15, "k_norm_epsilon");
  const Dim batch = query.dim(0);
  const Dim count = query.dim(2);

  // A first prompt may be padded at its end. Later, each sample's new positions are its last ones.
  const Dim total = extent(builder, node.dim(6), message("total_sequence_length is negative"));
  const Dim held = node.has_input(3) || node.has_input(4) ? node.input(3, 4).dim(2) : 0;
  const auto per_sample = [&](int index, const char* name) {
    const Tensor given = with_shape(flattened(node.list(index)), {batch}, name);
    return unsqueeze(cast(given, DType::I64), {1, 2, 3});
  };
  const Tensor length = per_sample(5, "seqlens_k") + 1;
  // With query_seqlens, any chunk may be padded, and the total is only a bound.
  const bool has_counts = node.has_input(16);
  const Tensor kept = has_counts
                          ? length - per_sample(16, "query_seqlens")
                          : (length - number(length, count)) * number(length, ne(total, count));
  // A sliding cache starts at the position `first`. The run appends to a longer copy of it.
  const int64_t window = node.integer("local_window_size", -1);
  const bool slides = node.flag("sliding_window_cache");
  if (slides && window < 1) throw Error("sliding_window_cache needs a positive local_window_size");
  const Tensor first = slides ? nn::first_resident(kept, held, window) : like(kept, 0);
  const Tensor resident = slides ? kept - first : kept;
  const Dim room = slides ? held + count : max(total, held);
  const Dim keys = slides ? min(total, room) : total;
  Tensor fits = (kept >= 0) & (resident <= number(kept, held)) & (length <= number(length, total));
  if (has_counts) fits = fits & (kept <= length) & (length - kept <= number(kept, count));
  builder.require(read_values(reduce(BinaryOp::And, fits, {0})).front(),
                  message("seqlens_k does not suit ", count, " new positions, a past of ", held,
                          " and a total of ", total));
  const Tensor position = kept + ops::iota(builder, count, 2, 4);

  if (node.flag("do_rotary")) {
    // Padding may lie beyond the tables.
    Tensor angle = squeeze(has_counts ? min(position, length - 1) : position, {3});
    if (node.has_input(9)) {
      // A first prompt counts on from the first position that is given.
      const Tensor ids = unsqueeze(with_shape(node.input(9), {batch, count}, "position_ids"), {1});
      angle = where(ops::from_dim(builder, has_counts ? 0 : eq(total, count), DType::Bool),
                    angle + take(flattened(ids), 0, like(ids, 0)), ids);
    }
    const Tensor cosine = take(node.input(7, 2), 0, angle);
    const Tensor sine = take(node.input(8, 2), 0, angle);
    query = nn::rotate(query, cosine, sine, node.flag("rotary_interleaved"));
    key = nn::rotate(key, cosine, sine, node.flag("rotary_interleaved"));
  }
  key = appended(node, 3, key, resident, room);
  value = appended(node, 4, value, resident, room);

  Tensor scores = scaled_scores(node, query, slice(key, 2, 0, keys));
  scores = nn::soft_capped(scores, node.real("softcap", 0));
  if (node.has_input(10)) {
    Tensor bias = node.input(10, 4);
    if (slides) {
      bias = with_shape(bias, {bias.dim(0), bias.dim(1), bias.dim(2), total}, "attention_bias");
      bias = nn::entries_from(bias, 3, first, keys);
    }
    scores = nn::biased(scores, bias);
  }
  const Tensor seen = slides ? first + nn::key_position(scores) : nn::key_position(scores);
  Tensor is_seen = seen <= (node.flag("causal", true) ? min(position, length - 1) : length - 1);
  if (window >= 0) is_seen = is_seen & (seen > position - number(position, window));
  std::optional<Tensor> sink;
  if (node.integer("smooth_softmax", 0) == 1) sink = like(scores, 0);
  if (node.has_input(11)) {
    sink = unsqueeze(widened(with_shape(node.input(11), {heads}, "head_sink")), {1, 2});
  }
  const Tensor weights = nn::attention_weights(nn::masked(scores, is_seen), sink);
  const Tensor y = nn::merge_heads(nn::weighted_values(weights, slice(value, 2, 0, keys)));
  if (!slides) return {y, key, value};
  const Tensor evicted = nn::first_resident(length, held, window) - first;
  return {y, nn::entries_from(key, 2, evicted, held), nn::entries_from(value, 2, evicted, held)};
}

Results import_rotary_embedding(const Node& node) {
  refuse_flags(node, {"is_packed_batching"});
  if (node.real("scale", 1) != 1) throw Unsupported("the attribute 'scale' is not supported");
  const Tensor x = node.input_of_rank_at_least(0, 3);
  // One number is the position of the first.
  const Tensor ids = node.input(1).rank() < 2
                         ? ops::iota(node.builder(), x.dim(x.rank() - 2), 1, 2) + node.scalar(1)
                         : node.input(1, 2);
  const Tensor cosine = take(node.input(2, 2), 0, ids);
  const int64_t listed = node.integer("num_heads", 0);
  const Dim heads = listed > 0 ? listed : x.dim(2) / (2 * cosine.dim(2));
  return nn::embed_rotary(
      x, cosine, take(node.input(3, 2), 0, ids),
      {heads, node.integer("rotary_embedding_dim", 0), node.flag("interleaved")});
}

}  // namespace

Table fused_attention_operators() {
  return {
      {"com.microsoft.Attention", import_packed_attention},
      {"com.microsoft.GroupQueryAttention", import_group_query_attention},
      {"com.microsoft.MultiHeadAttention", import_multi_head_attention},
      {"com.microsoft.RotaryEmbedding", import_rotary_embedding},
  };
}

}  // namespace supple::importer
