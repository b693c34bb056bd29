// ONNX Runtime's layers that carry a state of a fixed size from one run to the next.

#include "nn/attention.h"
#include "nn/linear_attention.h"
#include "onnx/operators/common.h"
#include "onnx/operators/decoders.h"

namespace supple::importer {
namespace {

/// The standard operator, which may have its channels last here, on any number of axes.
Results import_causal_conv_with_state(const Node& node) {
  for (const char* name : {"state_window", "state_update_capacity", "state_length",
                           "input_channel_offset", "input_channels"}) {
    refuse_other_than(node, name, 0);
  }
  refuse_other_than(node, "ndim", 1);
  refuse_other_than(node, "state_channels_last", -1);
  const Importer standard = same_as("CausalConvWithState", 4);
  if (!node.flag("channels_last")) return standard(node);

  const Tensor x = node.input_of_rank_at_least(0, 3);
  const Shape channels = part(x.shape(), 2, x.rank());
  const auto merged = [&](const Tensor& y) {
    return channels_first(reshape(y, {y.dim(0), y.dim(1), product(channels)})).var();
  };
  Values inputs = {merged(x), node.value(1), optional_input(node, 2)};
  if (node.has_input(3)) {
    const Tensor past = node.input(3, x.rank());
    const Shape shape = joined({{x.dim(0), past.dim(1)}, channels});
    inputs.push_back(merged(with_shape(past, shape, "the past state")));
  }
  Results results = standard(node.with_inputs(inputs));
  for (ir::Var& value : results.values) {
    const Tensor y = channels_last(Tensor(node.builder(), value));
    value = reshape(y, joined({part(y.shape(), 0, 2), channels})).var();
  }
  return results;
}

/// [batch, positions, own * size] as [positions, batch, heads, members, size], widened. Of more
/// than `heads`, neighbours are the members of one. Of fewer, each serves neighbouring heads.
Tensor by_head(const Tensor& x, const Dim& own, const Dim& heads) {
  const Tensor split = move_axis(nn::split_heads(widened_float(x), own), 2, 0);
  const Shape outer = part(split.shape(), 0, 2);
  const Dim divisor = max(own, 1);
  const Shape copies = joined({outer, {own, max(heads / divisor, 1), split.dim(3)}});
  return reshape(broadcast_to(unsqueeze(split, {3}), copies),
                 joined({outer, {heads, max(own / heads, 1), split.dim(3)}}));
}

/// The queries and the keys may each have fewer heads than the values.
Results import_linear_attention(const Node& node) {
  refuse_other_than(node, "state_window", 0);
  ir::Builder& builder = node.builder();
  const int64_t query_heads = node.integer("q_num_heads");
  const int64_t heads = node.integer("kv_num_heads");
  if (query_heads < 1 || heads < 1 || (query_heads % heads != 0 && heads % query_heads != 0)) {
    throw Error(str(query_heads, " query heads do not suit ", heads, " heads of values"));
  }
  const Tensor given = node.input(0, 3);
  const Dim batch = given.dim(0);
  const Dim count = given.dim(1);
  const auto per_position = [&](int index, const char* name) {
    return with_shape(node.input(index), {batch, count, node.input(index, 3).dim(2)}, name);
  };
  const Tensor query = by_head(given, query_heads, heads);
  const Dim size = query.dim(4);
  const Tensor key = per_position(1, "the key");
  const Dim key_heads = key.dim(2) / max(size, 1);
  builder.require(
      both(eq(key_heads * size, key.dim(2)), eq(heads % max(key_heads, 1), 0)),
      message("keys of ", key.dim(2), " features do not suit ", Dim(heads), " heads of ", size));
  nn::LinearAttentionInputs inputs{
      query, reshape(by_head(key, key_heads, heads), {count, batch, heads, 1, size}),
      by_head(per_position(2, "the value"), heads, heads)};

  const std::string rule = node.option("update_rule", {"gated_delta", "linear", "gated", "delta"});
  const auto gate = [&](int index, const char* name, const Dim& one, const Dim& other) {
    if (!node.has_input(index)) throw Error(str("the rule '", rule, "' needs the input ", name));
    const Tensor x = per_position(index, name);
    builder.require(either(eq(x.dim(2), one), eq(x.dim(2), other)),
                    message(name, " has ", x.dim(2), " features, but needs ", one, " or ", other));
    return x;
  };
  if (rule.starts_with("gated")) {
    const Tensor decay = exp(by_head(gate(4, "decay", heads, heads * size), heads, heads));
    inputs.decay = broadcast_to(decay, inputs.key.shape());
  }
  if (rule.ends_with("delta")) {
    const Tensor rate = broadcast_to(gate(5, "beta", heads, 1), {batch, count, heads});
    inputs.rate = by_head(rate, heads, heads);
  }

  const Shape shape = {batch, heads, size, inputs.value.dim(4)};
  const Tensor past = node.has_input(3) ? with_shape(node.input(3), shape, "the past state")
                                        : broadcast_to(like(given, 0), shape);
  const auto [result, state] = nn::linear_attention(inputs, widened_float(past));
  const double scale = node.real("scale", 0);
  const Tensor y = result * (scale == 0 ? 1 / sqrt(number(result, size)) : like(result, scale));
  const Dim features = std::max(query_heads, heads) * shape[3];
  return {narrowed(reshape(move_axis(y, 0, 1), {batch, count, features}), given.dtype()),
          cast(state, past.dtype())};
}

}  // namespace

Table stateful_operators() {
  return {
      {"com.microsoft.CausalConvWithState", import_causal_conv_with_state},
      {"com.microsoft.LinearAttention", import_linear_attention},
  };
}

}  // namespace supple::importer
