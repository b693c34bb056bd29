// The gates, norms and mixes that ONNX Runtime fuses for language models. They are taken apart
// again, and computed in at least single precision.

#include "nn/norms.h"
#include "onnx/operators/activations.h"
#include "onnx/operators/common.h"

namespace supple::importer {
namespace {

constexpr double kEpsilon = 1e-5F;

/// Input `index`, which must have `shape`, widened.
Tensor operand(const Node& node, int index, const Shape& shape) {
  return widened_float(with_shape(node.input(index), shape, str("input ", index)));
}

/// The shape of `x` with its last `count` dims replaced by `dims`.
Shape ending_in(const Tensor& x, int64_t count, const Shape& dims) {
  return joined({part(x.shape(), 0, x.rank() - count), dims});
}

/// Each row of `x` over its root mean square.
Tensor normalized(const Node& node, const Tensor& x) {
  return nn::rms_norm(x, {x.rank() - 1}, node.real("epsilon", kEpsilon)).value;
}

/// `x` with its last axis split into two of `groups` and `width`.
Tensor split_rows(const Tensor& x, const Dim& groups, const Dim& width) {
  const Dim length = x.shape().back();
  x.builder().require(eq(groups * width, length), message("a row of ", length, " does not make ",
                                                          groups, " groups of ", width));
  return reshape(x, ending_in(x, 1, {groups, width}));
}

/// Input 0 as [..., branch, feature]. With num_branches, it has those two axes merged.
Tensor read_branches(const Node& node) {
  const int64_t count = node.integer("num_branches", 0);
  if (count < 0) throw Error(str("num_branches is ", count));
  const Tensor x = widened_float(node.input_of_rank_at_least(0, count == 0 ? 2 : 1));
  return count == 0 ? x : split_rows(x, bounded(count), x.shape().back() / count);
}

/// Input `index` as a weight for each branch of `x`, or for each feature of each branch.
Tensor branch_weights(const Node& node, int index, const Tensor& x) {
  Tensor weights = widened_float(node.input_of_rank_at_least(index, 1));
  const Dim branches = x.dim(x.rank() - 2);
  if (weights.rank() < x.rank()) {
    weights = split_rows(weights, branches, weights.shape().back() / max(branches, 1));
  }
  const Shape shape = ending_in(x, 1, {weights.shape().back()});
  return broadcastable_to(with_shape(weights, shape, str("input ", index)), x.shape());
}

/// `y` in the shape and type of input 0.
Tensor like_first(const Node& node, const Tensor& y) {
  const Tensor first = node.input(0);
  return cast(reshape(y, first.shape()), first.dtype());
}

Results import_branchwise_rms_norm(const Node& node) {
  const Tensor x = read_branches(node);
  const Tensor y = normalized(node, x);
  if (!node.has_input(1)) return like_first(node, y);
  const Dim width = x.shape().back();
  const Tensor given = flattened(widened_float(node.list(1)));
  const Tensor scale = split_rows(given, given.size() / max(width, 1), width);
  return like_first(node, y * broadcastable_to(scale, x.shape()));
}

Results import_engram_gate(const Node& node) {
  const Shape shape = node.input(0, 4).shape();
  const auto scaled = [&](const Tensor& x, int scale) {
    return normalized(node, x) * operand(node, scale, part(shape, 2, 4));
  };
  const Tensor key = scaled(operand(node, 0, shape), 3);
  const Tensor dot =
      sum(key * scaled(operand(node, 1, shape), 4), {3}) / sqrt(number(key, shape[3]));
  const Tensor size = sqrt(max(abs(dot), 1e-6));
  const Tensor gate = sigmoid(where(dot > 0, size, where(dot < 0, -size, dot)));
  const Tensor y = gate * unsqueeze(operand(node, 2, {shape[0], shape[1], shape[3]}), {2});
  if (!node.has_input(5)) return like_first(node, y);
  return {like_first(node, y), like_first(node, scaled(y, 5))};
}

Results import_gated_add(const Node& node) {
  const Tensor x = widened_float(node.input_of_rank_at_least(0, 1));
  const Tensor y = operand(node, 1, x.shape());
  return like_first(node, x + y * operand(node, 2, ending_in(x, 1, {1})));
}

/// A row is normalized in groups that are as long as the scale.
Results import_gated_rms_norm(const Node& node) {
  const Tensor x = widened_float(node.input_of_rank_at_least(0, 1));
  const Tensor scale = widened_float(node.input(1, 1));
  const Tensor groups = split_rows(x, x.shape().back() / max(scale.size(), 1), scale.size());
  const Tensor z = reshape(operand(node, 2, x.shape()), groups.shape());
  const bool is_sigmoid = node.option("activation", {"silu", "swish", "sigmoid"}) == "sigmoid";
  return like_first(node,
                    normalized(node, groups) * scale * (is_sigmoid ? sigmoid(z) : z * sigmoid(z)));
}

Results import_hyper_connection_post_mix(const Node& node) {
  Tensor x = read_branches(node);
  const int64_t branch_axis = x.rank() - 2;
  const Tensor block = operand(node, 1, ending_in(x, 2, {x.shape().back()}));
  const Tensor injected = branch_weights(node, 2, x) * unsqueeze(block, {branch_axis});
  if (node.has_input(3)) {
    const Tensor mix = operand(node, 3, ending_in(x, 1, {x.dim(branch_axis)}));
    x = matmul(move_axis(mix, branch_axis, branch_axis + 1), x);
  }
  return like_first(node, x + injected);
}

Results import_hyper_connection_pre_mix(const Node& node) {
  const Tensor x = read_branches(node);
  const Axes branches = {x.rank() - 2};
  const Tensor total = squeeze(sum(x * branch_weights(node, 1, x), branches), branches);
  return cast(total * node.real("reduction_scale", 1), node.input(0).dtype());
}

Results import_linear_attention_gate(const Node& node) {
  const Tensor a = widened_float(node.input_of_rank_at_least(0, 1));
  const Shape heads = {a.shape().back()};
  const Tensor rate = softplus(a + operand(node, 1, heads));
  const Tensor decay = like_first(node, operand(node, 2, heads) * rate);
  if (!node.has_input(3)) return decay;
  return {decay, like_first(node, sigmoid(operand(node, 3, a.shape())))};
}

Results import_scaled_silu(const Node& node) {
  const Tensor x = widened_float(node.input(0));
  const Tensor alpha = like(x, node.real("alpha", 1));
  const Tensor z = x * (node.has_input(1) ? cast(node.scalar(1), x.dtype()) : alpha);
  return like_first(node, z * sigmoid(z));
}

}  // namespace

Table gate_operators() {
  return {
      {"com.microsoft.BranchwiseRMSNorm", import_branchwise_rms_norm},
      {"com.microsoft.EngramGate", import_engram_gate},
      {"com.microsoft.GatedAdd", import_gated_add},
      {"com.microsoft.GatedRMSNorm", import_gated_rms_norm},
      {"com.microsoft.HyperConnectionPostMix", import_hyper_connection_post_mix},
      {"com.microsoft.HyperConnectionPreMix", import_hyper_connection_pre_mix},
      {"com.microsoft.LinearAttentionGate", import_linear_attention_gate},
      {"com.microsoft.ScaledSiLU", import_scaled_silu},
  };
}

}  // namespace supple::importer
