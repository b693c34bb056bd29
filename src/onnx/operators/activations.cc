#include "onnx/operators/activations.h"

#include <cmath>
#include <numbers>

#include "onnx/operators/common.h"
#include "ops/functions.h"

namespace supple::importer {

Tensor elu(const Tensor& x, double alpha) { return where(x < 0, alpha * expm1(x), x); }

Tensor gelu(const Tensor& x, bool approximates) {
  if (!approximates) return ops::gelu(x);
  // (1 + tanh(u)) / 2 is sigmoid(2u), which does not cancel below zero.
  const double slope = 2 * std::sqrt(2 / std::numbers::pi);
  return x * sigmoid(x * (slope + slope * 0.044715 * (x * x)));
}

Tensor hard_sigmoid(const Tensor& x, double alpha, double beta) {
  return clamp(alpha * x + beta, 0, 1);
}

Tensor leaky_relu(const Tensor& x, const ops::Operand& slope) { return where(x < 0, x * slope, x); }

Tensor softplus(const Tensor& x) { return max(x, 0) + log1p(gradual_exp(-abs(x))); }

Tensor softsign(const Tensor& x) { return x / (1 + abs(x)); }

Tensor thresholded_relu(const Tensor& x, double alpha) { return where(x > alpha, x, like(x, 0)); }

namespace {

/// An operator on floats whose `formula` is computed in at least single precision.
Importer activation(Tensor (*formula)(const Node&, const Tensor&)) {
  return [formula](const Node& node) {
    const Tensor x = node.input(0);
    return narrowed(formula(node, widened_float(x)), x.dtype());
  };
}

Tensor celu(const Node& node, const Tensor& x) {
  const double alpha = node.real("alpha", 1);
  return max(x, 0) + min(alpha * expm1(x / alpha), 0);
}

Tensor selu(const Node& node, const Tensor& x) {
  return node.real("gamma", 1.05070102214813232421875) *
         elu(x, node.real("alpha", 1.67326319217681884765625));
}

Results import_prelu(const Node& node) {
  const Tensor x = node.input(0);
  const Tensor slope = node.input(1);
  if (slope.dtype() != x.dtype())
    throw Error(str("cannot combine ", x.dtype(), " with ", slope.dtype()));
  return narrowed(leaky_relu(widened(x), widened(slope)), x.dtype());
}

Results import_shrink(const Node& node) {
  const Tensor given = node.input(0);
  const Tensor x = is_float(given.dtype()) ? widened(given) : cast(given, DType::F64);
  const double bias = node.real("bias", 0);
  const double limit = node.real("lambd", 0.5);
  return narrowed(where(x < -limit, x + bias, where(x > limit, x - bias, like(x, 0))),
                  given.dtype());
}

}  // namespace

Table activation_operators() {
  using X = const Tensor&;
  return {
      {"Celu", activation(celu)},
      {"Elu", activation([](const Node& node, X x) { return elu(x, node.real("alpha", 1)); })},
      {"Gelu", activation([](const Node& node, X x) {
         return gelu(x, node.option("approximate", {"none", "tanh"}) == "tanh");
       })},
      {"HardSigmoid", activation([](const Node& node, X x) {
         return hard_sigmoid(x, node.real("alpha", 0.2), node.real("beta", 0.5));
       })},
      {"HardSwish", activation([](const Node&, X x) { return x * hard_sigmoid(x, 1.0 / 6, 0.5); })},
      {"LeakyRelu",
       activation([](const Node& node, X x) { return leaky_relu(x, node.real("alpha", 0.01)); })},
      {"Mish", activation([](const Node&, X x) { return x * tanh(softplus(x)); })},
      {"PRelu", import_prelu},
      {"Relu", [](const Node& node) { return max(node.input(0), 0); }},
      {"Selu", activation(selu)},
      {"Shrink", import_shrink},
      {"Sigmoid", activation([](const Node&, X x) { return sigmoid(x); })},
      {"Softplus", activation([](const Node&, X x) { return softplus(x); })},
      {"Softsign", activation([](const Node&, X x) { return softsign(x); })},
      {"Swish",
       activation([](const Node& node, X x) { return x * sigmoid(node.real("alpha", 1) * x); })},
      {"Tanh", activation([](const Node&, X x) { return tanh(x); })},
      {"ThresholdedRelu", activation([](const Node& node, X x) {
         return thresholded_relu(x, node.real("alpha", 1));
       })},
  };
}

}  // namespace supple::importer
