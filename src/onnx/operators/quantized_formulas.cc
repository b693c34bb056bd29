// ONNX Runtime's quantized operators that stand for a float operator on dequantized inputs.

#include "nn/softmax.h"
#include "onnx/operators/activations.h"
#include "onnx/operators/common.h"
#include "onnx/operators/quantized.h"

namespace supple::importer {
namespace {

/// What input `index` stands for. Its scale and zero point may vary along the last axis.
Tensor dequantized(const Node& node, int index, int scale, int zero) {
  const Tensor x = real(node.input(index));
  if (!node.has_input(scale)) throw Error(str("input ", scale, " is missing"));
  return (node.has_input(zero) ? x - real(along(node, zero, x, -1)) : x) *
         real(along(node, scale, x, -1));
}

/// For a tensor whose scale and zero point follow it.
Tensor dequantized(const Node& node, int index) {
  return dequantized(node, index, index + 1, index + 2);
}

/// An operator that applies `formula` to real numbers. Its result has the type of the input
/// `first`, and the scale at `scale`.
Importer on_reals(int scale, Tensor (*formula)(const Node&, const Tensor& first), int first = 0) {
  return [=](const Node& node) {
    const Tensor y = formula(node, dequantized(node, first));
    const Tensor zero = node.has_input(scale + 1) ? node.scalar(scale + 1) : like(y, 0);
    return quantize(node, y / node.scalar(scale), zero, node.input(first).dtype());
  };
}

/// The operator `name` of `domain`, with the attributes of `node` and these `inputs`.
Results as(const std::string& domain, const std::string& name, const Node& node, Values inputs) {
  return importers().at(qualified_name(domain, name))(node.with_inputs(std::move(inputs)));
}

Tensor pooled(const std::string& name, const Node& node, const Tensor& x) {
  node.input_of_rank_at_least(0, 3);
  const bool is_last = node.flag("channels_last");
  const Tensor y = first_result(name, node.with_inputs({(is_last ? channels_first(x) : x).var()}));
  return is_last ? channels_last(y) : y;
}

Tensor softmax(const Node& node, const Tensor& x) {
  const int64_t axis = node.axis("axis", x.rank(), -1);
  const Axes axes = node.integer("opset") < 13 ? axis_range(axis, x.rank()) : Axes{axis};
  return nn::softmax(x, axes);
}

Tensor concatenated(const Node& node, const Tensor& first) {
  std::vector<Tensor> parts{first};
  for (int i = 5; i < node.input_count(); i += 3) parts.push_back(dequantized(node, i));
  return concat(parts, node.axis("axis", first.rank()));
}

Tensor chosen(const Node& node, const Tensor& first) {
  return where(node.input(0), first, dequantized(node, 4));
}

Results import_attention(const Node& node) {
  return as("com.microsoft", "Attention", node,
            {dequantized(node, 0, 3, 6).var(), dequantized(node, 1, 4, 7).var(), node.value(2),
             optional_input(node, 5), node.has_input(8) ? node.input(8, 5).var() : nullptr});
}

Results import_embed_layer_normalization(const Node& node) {
  Values inputs{node.value(0), optional_input(node, 1)};
  for (int i = 2; i < 7; ++i) {
    // Three tables, then two vectors.
    if (node.has_input(i)) node.input(i, i < 5 ? 2 : 1);
    inputs.push_back(node.has_input(i) ? dequantized(node, i, i + 6, i + 11).var() : nullptr);
  }
  inputs.push_back(optional_input(node, 7));
  return as("com.microsoft", "EmbedLayerNormalization", node, inputs);
}

/// ONNX Runtime also rounds the input and the hidden state to 8 bits. Here they stay as they are.
Results import_lstm(const Node& node) {
  const auto weights = [&](int index, int scale) {
    const Tensor w = real(node.input(index, 3));
    const auto parameter = [&](int at) {
      const Tensor given = real(node.input_of_rank_at_least(at, 1));
      return broadcastable_to(unsqueeze(given, given.rank() == 1 ? Axes{1, 2} : Axes{1}),
                              w.shape());
    };
    return transpose((w - parameter(scale + 1)) * parameter(scale), {0, 2, 1}).var();
  };
  Values inputs{node.value(0), weights(1, 8), weights(2, 10)};
  for (int i = 3; i < 8; ++i) inputs.push_back(optional_input(node, i));
  return as("", "LSTM", node, inputs);
}

}  // namespace

Table quantized_formula_operators() {
  using N = const Node&;
  using X = const Tensor&;
  return {
      {"com.microsoft.DynamicQuantizeLSTM", import_lstm},
      {"com.microsoft.QAttention", import_attention},
      {"com.microsoft.QEmbedLayerNormalization", import_embed_layer_normalization},
      {"com.microsoft.QLinearAdd",
       on_reals(6, [](N node, X a) { return a + dequantized(node, 3); })},
      {"com.microsoft.QLinearAveragePool",
       on_reals(3, [](N node, X x) { return pooled("AveragePool", node, x); })},
      {"com.microsoft.QLinearConcat", on_reals(0, concatenated, 2)},
      {"com.microsoft.QLinearGlobalAveragePool",
       on_reals(3, [](N node, X x) { return pooled("GlobalAveragePool", node, x); })},
      {"com.microsoft.QLinearLeakyRelu",
       on_reals(3, [](N node, X x) { return leaky_relu(x, node.real("alpha", 0.01)); })},
      {"com.microsoft.QLinearMul",
       on_reals(6, [](N node, X a) { return a * dequantized(node, 3); })},
      {"com.microsoft.QLinearSigmoid", on_reals(3, [](N, X x) { return sigmoid(x); })},
      {"com.microsoft.QLinearSoftmax", on_reals(3, softmax)},
      {"com.microsoft.QLinearWhere", on_reals(7, chosen, 1)},
  };
}

}  // namespace supple::importer
