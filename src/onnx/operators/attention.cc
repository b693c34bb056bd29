// Attention, rotary embeddings and updates of a key-value cache.

#include <algorithm>
#include <limits>

#include "nn/attention.h"
#include "nn/softmax.h"
#include "onnx/operators/common.h"
#include "ops/definition.h"

namespace supple::importer {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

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
  return selects ? nn::masked(scores, mask) : nn::biased(scores, mask);
}

/// How many keys on one side of its own position a query may see, if there is a limit.
std::optional<int64_t> window_size(const Node& node, const char* name) {
  const int64_t size = node.integer(name, -1);
  if (size < -1) throw Error(str(name, " is ", size, ", but must be -1 or more"));
  return size < 0 ? std::nullopt : std::optional(std::min(size, 2 * shape::kMaxExtent));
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
    if (is_merged) return nn::split_heads(node.input(index, 3), node.integer(count));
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

  std::vector<Tensor> stages = {nn::attention_scores(query, key, scale_of(node))};
  stages.push_back(nn::soft_capped(stages.back(), node.real("softcap", 0)));
  Tensor scores = node.has_input(3) ? with_mask(node, stages.back(), node.input(3)) : stages.back();
  Tensor offset = ops::from_dim(node.builder(), has_past ? node.input(4).dim(2) : 0);
  if (node.has_input(6)) {
    // The queries are the last of the positions that are filled.
    const Tensor lengths = filled_lengths(node, scores);
    scores = nn::masked(scores, nn::key_position(scores) < lengths);
    offset = lengths - number(lengths, query.dim(2));
  }
  nn::KeyWindow window{window_size(node, "left_window_size"),
                       window_size(node, "right_window_size")};
  if (node.flag("is_causal")) window.right = 0;
  scores = nn::within_window(scores, window, offset);
  stages.push_back(scores);
  if (node.integer("softmax_precision", 0) == static_cast<int64_t>(DType::F64)) {
    scores = cast(scores, DType::F64);
  }
  stages.push_back(nn::attention_weights(scores));

  const Tensor y = cast(nn::weighted_values(stages.back(), value), query.dtype());
  const int64_t mode = node.integer("qk_matmul_output_mode", 0);
  if (mode < 0 || mode > 3) throw Error(str("qk_matmul_output_mode is ", mode));
  return {is_merged ? nn::merge_heads(y) : y, key, value, cast(stages[mode], query.dtype())};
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
  const Tensor scores =
      cast(nn::attention_scores(query, key, scale_of(node)), compute_type(precision));
  const Tensor weights = nn::attention_weights(modified("score_mod", scores));
  return nn::weighted_values(modified("prob_mod", weights), value);
}

Results import_rotary_embedding(const Node& node) {
  const auto table = [&](int index) {
    return node.has_input(3) ? take(node.input(index, 2), 0, node.input(3, 2))
                             : node.input(index, 3);
  };
  const Tensor cosine = table(1);
  const Dim heads = node.integer("num_heads", 0);
  return nn::embed_rotary(
      node.input(0), cosine, table(2),
      {heads, node.integer("rotary_embedding_dim", 0), node.flag("interleaved")});
}

Results import_tensor_scatter(const Node& node) {
  const Tensor cache = node.input_of_rank_at_least(0, 2);
  const int64_t axis = node.axis("axis", cache.rank(), -2);
  if (axis == 0) throw Error("the axis must not be that of the batch");
  Shape shape = cache.shape();
  shape[axis] = node.input(1, cache.rank()).dim(axis);
  const Tensor update = with_shape(node.input(1), shape, "the update");
  ir::Builder& builder = node.builder();
  const Dim length = cache.dim(axis);
  const ir::Message otherwise =
      message(shape[axis], " new positions at write_indices do not fit a cache of ", length);
  builder.require(le(shape[axis], length), otherwise);
  const bool wraps = node.option("mode", {"linear", "circular"}) == "circular";
  Tensor starts = ops::full(builder, DType::I64, {1}, 0);
  if (node.has_input(2)) {
    starts = with_shape(node.input(2), {cache.dim(0)}, "write_indices");
    const Tensor fits = (starts >= 0) & (starts <= number(starts, length - shape[axis]));
    if (!wraps) builder.require(read_values(reduce(BinaryOp::And, fits, {0})).front(), otherwise);
  }
  return make(ops::kOverwrite, {cache, update, starts},
              {.axis = axis, .length = length, .wraps = wraps});
}

}  // namespace

Table attention_operators() {
  return {
      {"Attention", import_attention},
      {"RotaryEmbedding", import_rotary_embedding},
      {"TensorScatter", import_tensor_scatter},
      {"ai.onnx.preview.FlexAttention", import_flex_attention},
  };
}

}  // namespace supple::importer
