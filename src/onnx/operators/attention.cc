// Attention, rotary embeddings and updates of a key-value cache.

#include "onnx/operators/attention.h"

#include <algorithm>
#include <limits>

#include "onnx/operators/common.h"

namespace supple::importer {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// `x` with each of its heads repeated, to match the heads of `other`.
Tensor shared_heads(const Tensor& x, const Tensor& other) {
  const Dim heads = other.dim(1);
  x.builder().require(eq(x.dim(0), other.dim(0)),
                      message("the batch sizes ", other.dim(0), " and ", x.dim(0), " differ"));
  if (x.dim(1) == heads) return x;
  x.builder().require(eq(heads % x.dim(1), 0),
                      message(heads, " query heads cannot share ", x.dim(1), " heads"));
  const Shape copies = {x.dim(0), x.dim(1), heads / max(x.dim(1), 1), x.dim(2), x.dim(3)};
  return reshape(broadcast_to(unsqueeze(x, {2}), copies), {x.dim(0), heads, x.dim(2), x.dim(3)});
}

std::optional<double> scale_of(const Node& node) {
  return node.has("scale") ? std::optional(node.real("scale")) : std::nullopt;
}

/// From version 24 on, a mask may end before the keys do.
Tensor with_mask(const Node& node, const Tensor& scores, const Tensor& given) {
  const bool selects = given.dtype() == DType::Bool;
  Tensor mask = selects ? given : cast(given, scores.dtype());
  if (mask.rank() > 0 && node.opset() >= 24) {
    Shape after(mask.rank(), 0);
    after.back() = scores.dim(3) - mask.dim(mask.rank() - 1);
    mask.builder().require(
        ge(after.back(), 0),
        message("a mask of ", mask.shape(), " is too long for ", scores.dim(3), " keys"));
    mask = pad(mask, Shape(mask.rank(), 0), after, like(mask, selects ? 0 : -kInfinity));
  }
  return selects ? masked(scores, mask) : biased(scores, mask);
}

/// How many keys on one side of its own position a query may see, if there is a limit.
std::optional<int64_t> window_size(const Node& node, const char* name) {
  const int64_t size = node.integer(name, -1);
  if (size < -1) throw Error(str(name, " is ", size, ", but must be -1 or more"));
  return size < 0 ? std::nullopt : std::optional(std::min(size, 2 * shape::kMaxExtent));
}

/// `scores` without the keys that is_causal and the windows hide, where the first query lies at
/// position `offset` among the keys.
Tensor within_window(const Node& node, Tensor scores, const Tensor& offset) {
  const std::optional<int64_t> left = window_size(node, "left_window_size");
  std::optional<int64_t> right = window_size(node, "right_window_size");
  if (node.flag("is_causal")) right = 0;
  const auto edge = [&](int64_t shift) {
    return query_position(scores) + (offset + number(offset, shift));
  };
  if (left) scores = masked(scores, key_position(scores) >= edge(-*left));
  if (right) scores = masked(scores, key_position(scores) <= edge(*right));
  return scores;
}

/// How many keys of each sample are not padding, shaped to broadcast against `scores`.
Tensor filled_lengths(const Node& node, const Tensor& scores) {
  const Tensor lengths = with_shape(node.input(6), {scores.dim(0)}, "nonpad_kv_seqlen");
  const Tensor fits = (lengths >= 0) & (lengths <= number(lengths, scores.dim(3)));
  node.builder().require(read_values(reduce(BinaryOp::And, fits, {0})).front(),
                         message("nonpad_kv_seqlen must be from 0 to ", scores.dim(3)));
  return unsqueeze(lengths, {1, 2, 3});
}

Results import_attention(const Node& node) {
  const bool is_merged = node.input(0).rank() == 3;
  const auto heads = [&](int index, const char* count) {
    if (is_merged) return split_heads(node.input(index, 3), node.integer(count));
    const Tensor x = node.input(index, 4);
    if (node.has(count)) {
      const Dim listed = node.integer(count);
      node.builder().require(eq(x.dim(1), listed), message(count, " is ", listed,
                                                           ", but there are ", x.dim(1), " heads"));
    }
    return node.input(index);
  };
  const Tensor query = heads(0, "q_num_heads");
  Tensor key = heads(1, "kv_num_heads");
  Tensor value = heads(2, "kv_num_heads");
  const bool has_past = node.has_input(4) || node.has_input(5);
  if (has_past) {
    if (node.has_input(6)) throw Error("it cannot have both a past and nonpad_kv_seqlen");
    key = ops::concat({node.input(4, 4), key}, 2);
    value = ops::concat({node.input(5, 4), value}, 2);
  }

  std::vector<Tensor> stages = {attention_scores(query, key, scale_of(node))};
  stages.push_back(soft_capped(node, stages.back()));
  Tensor scores = node.has_input(3) ? with_mask(node, stages.back(), node.input(3)) : stages.back();
  Tensor offset = ops::from_dim(node.builder(), has_past ? node.input(4).dim(2) : 0);
  if (node.has_input(6)) {
    // The queries are the last of the positions that are filled.
    const Tensor lengths = filled_lengths(node, scores);
    scores = masked(scores, key_position(scores) < lengths);
    offset = lengths - number(lengths, query.dim(2));
  }
  scores = within_window(node, scores, offset);
  stages.push_back(scores);
  if (node.integer("softmax_precision", 0) == static_cast<int64_t>(DType::F64)) {
    scores = cast(scores, DType::F64);
  }
  stages.push_back(attention_weights(scores));

  const Tensor y = cast(weighted_values(stages.back(), value), query.dtype());
  const int64_t mode = node.integer("qk_matmul_output_mode", 0);
  if (mode < 0 || mode > 3) throw Error(str("qk_matmul_output_mode is ", mode));
  return {is_merged ? merge_heads(y) : y, key, value, cast(stages[mode], query.dtype())};
}

Results import_flex_attention(const Node& node) {
  const Tensor query = node.input(0, 4);
  const Tensor key = node.input(1, 4);
  const Tensor value = node.input(2, 4);
  const DType precision = node.dtype("softmax_precision", compute_type(query.dtype()));
  const auto modified = [&](const char* name, const Tensor& x) {
    if (!node.has(name)) return x;
    const Values outputs = node.run(node.graph(name), {cast(x, precision).var()});
    if (outputs.size() != 1) throw Error(str(name, " must have one output"));
    return widened_float(with_shape(node.tensor(outputs.front(), name), x.shape(), name));
  };
  const Tensor scores = cast(attention_scores(query, key, scale_of(node)), compute_type(precision));
  const Tensor weights = attention_weights(modified("score_mod", scores));
  return weighted_values(modified("prob_mod", weights), value);
}

Results import_rotary_embedding(const Node& node) {
  const auto table = [&](int index) {
    return node.has_input(3) ? take(node.input(index, 2), 0, node.input(3, 2))
                             : node.input(index, 3);
  };
  const Tensor cosine = table(1);
  return embed_rotary(node, node.input(0), node.integer("num_heads", 0), cosine, table(2));
}

Results import_tensor_scatter(const Node& node) {
  const Tensor cache = node.input_of_rank_at_least(0, 2);
  const int64_t axis = node.axis("axis", cache.rank(), -2);
  if (axis == 0) throw Error("the axis must not be that of the batch");
  Shape shape = cache.shape();
  shape[axis] = node.input(1, cache.rank()).dim(axis);
  const Tensor update = with_shape(node.input(1), shape, "the update");
  Tensor place = ops::iota(node.builder(), shape[axis], axis, cache.rank());
  if (node.has_input(2)) {
    place = place + unsqueeze(with_shape(node.input(2), {cache.dim(0)}, "write_indices"),
                              axis_range(1, cache.rank()));
  }
  if (node.option("mode", {"linear", "circular"}) == "circular") {
    place = floor_mod(place, number(place, max(cache.dim(axis), 1)));
  }
  const Axes axes = axis_range(0, cache.rank());
  std::vector<ops::Subscript> subscripts(axes.begin(), axes.end());
  subscripts[axis] = place;
  return scatter(cache, subscripts, update);
}

}  // namespace

Tensor split_heads(const Tensor& x, const Dim& heads) {
  x.builder().require(both(gt(heads, 0), eq(x.dim(2) % heads, 0)),
                      message(x.dim(2), " features do not make ", heads, " heads"));
  return move_axis(reshape(x, {x.dim(0), x.dim(1), heads, x.dim(2) / max(heads, 1)}), 2, 1);
}

Tensor merge_heads(const Tensor& x) {
  return reshape(move_axis(x, 1, 2), {x.dim(0), x.dim(2), x.dim(1) * x.dim(3)});
}

Tensor attention_scores(const Tensor& query, const Tensor& key, std::optional<double> scale) {
  const Tensor scores =
      matmul(widened_float(query), move_axis(widened_float(shared_heads(key, query)), 2, 3));
  return scores * (scale ? like(scores, *scale) : 1 / sqrt(number(scores, query.dim(3))));
}

Tensor soft_capped(const Node& node, const Tensor& scores) {
  const double cap = node.real("softcap", 0);
  return cap > 0 ? cap * tanh(scores / cap) : scores;
}

Tensor biased(const Tensor& scores, const Tensor& bias) {
  return reshape(scores + broadcastable_to(cast(bias, scores.dtype()), scores.shape()),
                 scores.shape());
}

Tensor masked(const Tensor& scores, const Tensor& is_seen) {
  return reshape(where(broadcastable_to(is_seen, scores.shape()), scores, like(scores, -kInfinity)),
                 scores.shape());
}

Tensor key_position(const Tensor& scores) { return ops::iota(scores.builder(), scores.dim(3)); }

Tensor query_position(const Tensor& scores) {
  return ops::iota(scores.builder(), scores.dim(2), 0, 2);
}

Tensor causal(const Tensor& scores, const Dim& past) {
  const Tensor query = query_position(scores);
  const Tensor last = query + number(query, past);
  return masked(scores, key_position(scores) <= last);
}

Tensor attention_weights(const Tensor& scores, const std::optional<Tensor>& sink) {
  const double lowest = scores.dtype() == DType::F64 ? std::numeric_limits<double>::lowest()
                                                     : std::numeric_limits<float>::lowest();
  const Tensor least = sink.value_or(like(scores, lowest));
  const Tensor peak = max(reduce(BinaryOp::Max, scores, {3}), least);
  const Tensor power = exp(scores - peak);
  const Tensor total = sum(power, {3});
  // The peak alone adds 1 to the total, unless every key is masked.
  return power * (1 / (sink ? total + exp(*sink - peak) : max(total, 1)));
}

Tensor weighted_values(const Tensor& weights, const Tensor& value) {
  const Tensor wide = widened_float(shared_heads(value, weights));
  return cast(matmul(cast(weights, wide.dtype()), wide), value.dtype());
}

Tensor rotate(const Tensor& x, const Tensor& cosine, const Tensor& sine, bool is_interleaved) {
  const int64_t last = x.rank() - 1;
  const Dim pairs = cosine.dim(cosine.rank() - 1);
  const Dim rest = extent(x.builder(), x.dim(last) - 2 * pairs,
                          message("cannot rotate ", pairs, " pairs in a head of ", x.dim(last)));
  const Shape outer = part(x.shape(), 0, last);
  const Shape half = joined({outer, {pairs}});
  const Tensor c = widened(broadcastable_to(cosine, half));
  const Tensor s = widened(with_shape(sine, cosine.shape(), "the sines"));
  const auto member = [&](int64_t which) {
    return widened_float(slice(x,
                               joined({Shape(last, 0), {is_interleaved ? which : which * pairs}}),
                               joined({Shape(last, 1), {is_interleaved ? 2 : 1}}), half));
  };
  const Tensor a = member(0);
  const Tensor b = member(1);
  const Shape each = is_interleaved ? joined({half, {1}}) : half;
  const Tensor first = reshape(a * c - b * s, each);
  const Tensor both = ops::concat({first, reshape(a * s + b * c, each)}, first.rank() - 1);
  Tensor turned = cast(reshape(both, joined({outer, {2 * pairs}})), x.dtype());
  if (rest != 0) turned = ops::concat({turned, slice(x, last, 2 * pairs, rest)}, last);
  return reshape(turned, x.shape());
}

Tensor embed_rotary(const Node& node, const Tensor& x, const Dim& heads, const Tensor& cosine,
                    const Tensor& sine) {
  if (x.rank() != 3 && x.rank() != 4) throw Error(str("the input has shape ", x.shape()));
  const Tensor split = x.rank() == 3 ? split_heads(x, heads) : x;
  const int64_t listed = node.integer("rotary_embedding_dim", 0);
  const Dim turned = listed > 0 ? listed : split.dim(3);
  node.builder().require(eq(2 * cosine.dim(2), turned),
                         message(cosine.dim(2), " cosines cannot rotate ", turned, " features"));
  const Tensor c = unsqueeze(cosine, {1});
  const Tensor y = rotate(split, c, unsqueeze(sine, {1}), node.flag("interleaved"));
  return x.rank() == 3 ? reshape(merge_heads(y), x.shape()) : y;
}

Table attention_operators() {
  return {
      {"Attention", import_attention},
      {"RotaryEmbedding", import_rotary_embedding},
      {"TensorScatter", import_tensor_scatter},
      {"ai.onnx.preview.FlexAttention", import_flex_attention},
  };
}

}  // namespace supple::importer
