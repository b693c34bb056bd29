// The activations and products that ONNX Runtime's optimizer fuses. They are taken apart again.

#include "onnx/operators/activations.h"
#include "onnx/operators/common.h"
#include "onnx/operators/products.h"

namespace supple::importer {
namespace {

/// `given` after the node's activation.
Tensor activated(const Node& node, const Tensor& given, const std::vector<double>& parameters) {
  if (!node.has("activation")) return given;
  const std::string& name = node.text("activation");
  const Tensor x = widened_float(given);
  const auto p = [&](size_t index) {
    if (index >= parameters.size()) throw Error(str(name, " needs more parameters"));
    return parameters[index];
  };
  const auto formula = [&] {
    if (name == "Relu") return max(x, 0);
    if (name == "Sigmoid") return sigmoid(x);
    if (name == "Tanh") return tanh(x);
    if (name == "Softplus") return softplus(x);
    if (name == "Softsign") return softsign(x);
    if (name == "Clip") return clamp(x, p(0), p(1));
    if (name == "Elu") return elu(x, p(0));
    if (name == "HardSigmoid") return hard_sigmoid(x, p(0), p(1));
    if (name == "HardSwish") return x * hard_sigmoid(x, 1.0 / 6, 0.5);
    if (name == "LeakyRelu") return leaky_relu(x, p(0));
    if (name == "Selu") return p(2) * elu(x, p(0));
    if (name == "ThresholdedRelu") return thresholded_relu(x, p(0));
    throw Unsupported("the activation '" + name + "' is not supported");
  };
  return cast(formula(), given.dtype());
}

Results import_fused_conv(const Node& node) {
  Tensor y = first_result("Conv", node);
  if (node.has_input(3)) y = y + with_shape(node.input(3), y.shape(), "the addend");
  const bool has_parameters = node.has("activation_params");
  return activated(node, y,
                   has_parameters ? node.reals("activation_params") : std::vector<double>{});
}

Results import_fused_gemm(const Node& node) {
  return activated(node, first_result("Gemm", node),
                   {node.real("activation_alpha", 0), node.real("activation_beta", 0),
                    node.real("activation_gamma", 0)});
}

Results import_fused_matmul(const Node& node) {
  const auto operand = [&](int index, const std::string& letter) {
    Tensor x = node.input_of_rank_at_least(index, 1);
    const bool moves_batch = node.flag("transBatch" + letter);
    const bool transposes = node.flag("trans" + letter);
    if (x.rank() == 1) return x;
    if (moves_batch) x = move_axis(x, 0, x.rank() - 2);
    return transposes ? move_axis(x, x.rank() - 1, x.rank() - 2) : x;
  };
  const Tensor a = operand(0, "A");
  return multiply(a, operand(1, "B")) * node.real("alpha", 1);
}

Importer gelu_after_bias(bool approximates) {
  return [approximates](const Node& node) {
    const Tensor given = node.input(0);
    Tensor x = widened_float(given);
    if (node.has_input(1)) {
      const Dim width = node.input_of_rank_at_least(0, 1).shape().back();
      x = x + widened(with_shape(node.input(1), {width}, "the bias"));
    }
    return cast(gelu(x, approximates), given.dtype());
  };
}

Results import_quick_gelu(const Node& node) {
  const Tensor x = widened_float(node.input(0));
  return cast(x * sigmoid(node.real("alpha", 1.702) * x), node.input(0).dtype());
}

}  // namespace

Table fused_operators() {
  return {
      {"com.microsoft.BiasGelu", gelu_after_bias(false)},
      {"com.microsoft.FastGelu", gelu_after_bias(true)},
      {"com.microsoft.FusedConv", import_fused_conv},
      {"com.microsoft.FusedGemm", import_fused_gemm},
      {"com.microsoft.FusedMatMul", import_fused_matmul},
      {"com.microsoft.Gelu", same_as("com.microsoft.BiasGelu", 1)},
      {"com.microsoft.QuickGelu", import_quick_gelu},
  };
}

}  // namespace supple::importer
