// RNN, GRU and LSTM.

#include "nn/recurrent.h"

#include <algorithm>

#include "onnx/operators/activations.h"
#include "onnx/operators/common.h"

namespace supple::importer {
namespace {

// The positions of the inputs.
enum Input : uint8_t { kX, kW, kR, kBias, kLengths, kFirstState, kPeepholes = 7 };

using nn::Activation, nn::Cell, nn::State;

/// Takes the next of a list's values, or `fallback` when they have run out.
class Parameters {
 public:
  Parameters(const Node& node, const char* name)
      : values_(node.has(name) ? node.reals(name) : std::vector<double>{}) {}
  double next(double fallback) { return used_ < values_.size() ? values_[used_++] : fallback; }

 private:
  std::vector<double> values_;
  size_t used_ = 0;
};

Activation activation_named(std::string name, Parameters& alphas, Parameters& betas) {
  using X = const Tensor&;
  std::ranges::transform(name, name.begin(), [](unsigned char c) { return std::tolower(c); });
  if (name == "sigmoid") return ops::sigmoid;
  if (name == "tanh") return ops::tanh;
  if (name == "softsign") return softsign;
  if (name == "softplus") return softplus;
  if (name == "relu") return [](X x) { return max(x, 0); };
  if (name == "elu") return [a = alphas.next(1)](X x) { return elu(x, a); };
  if (name == "leakyrelu") return [a = alphas.next(0.01)](X x) { return leaky_relu(x, a); };
  if (name == "thresholdedrelu")
    return [a = alphas.next(1)](X x) { return thresholded_relu(x, a); };
  if (name == "affine") return [a = alphas.next(1), b = betas.next(0)](X x) { return a * x + b; };
  if (name == "scaledtanh") {
    return [a = alphas.next(1), b = betas.next(1)](X x) { return a * tanh(b * x); };
  }
  if (name == "hardsigmoid") {
    return [a = alphas.next(0.2), b = betas.next(0.5)](X x) { return hard_sigmoid(x, a, b); };
  }
  throw Error("there is no activation '" + name + "'");
}

/// `names` are the defaults of one direction.
std::vector<Activation> read_activations(const Node& node, std::vector<std::string> names,
                                         int64_t directions) {
  const size_t each = names.size();
  if (node.has("activations")) names = node.texts("activations");
  if (names.size() != each && names.size() != 2 * each) {
    throw Error(str("it has ", names.size(), " activations, but needs ", each, " a direction"));
  }
  Parameters alphas(node, "activation_alpha");
  Parameters betas(node, "activation_beta");
  std::vector<Activation> activations;
  for (size_t i = 0; i < each * directions; ++i) {
    activations.push_back(i < names.size() ? activation_named(names[i], alphas, betas)
                                           : activations[i - each]);
  }
  return activations;
}

/// The length of each row of the batch, as a column.
std::optional<Tensor> read_lengths(const Node& node, const Dim& steps, const Dim& batch) {
  if (!node.has_input(kLengths)) return std::nullopt;
  const Tensor given = cast(with_shape(node.input(kLengths), {batch}, "sequence_lens"), DType::I64);
  const Tensor fits = (given >= 0) & (given <= number(given, steps));
  node.builder().require(read_values(reduce(BinaryOp::And, fits, {0})).front(),
                         message("sequence_lens must be from 0 to ", steps));
  return unsqueeze(given, {1});
}

Results import_recurrent(const Node& node, Cell cell, int64_t gate_count, int states,
                         const std::vector<std::string>& default_activations) {
  const std::string direction = node.option("direction", {"forward", "reverse", "bidirectional"});
  const int64_t directions = direction == "bidirectional" ? 2 : 1;
  const bool is_batch_first = node.flag("layout");
  const auto swap_batch = [&](const Tensor& x) { return is_batch_first ? move_axis(x, 1, 0) : x; };
  const Tensor x = swap_batch(widened_float(node.input(kX, 3)));
  const Dim batch = x.dim(1);
  const Dim hidden =
      node.has("hidden_size") ? node.integer("hidden_size") : node.input(kR, 3).dim(2);
  const Dim gates = gate_count * hidden;
  const auto operand = [&](int index, const Shape& shape, const char* name) {
    return cast(with_shape(node.input(index), joined({{directions}, shape}), name), x.dtype());
  };
  const Tensor w = operand(kW, {gates, x.dim(2)}, "W");
  const Tensor r = operand(kR, {gates, hidden}, "R");
  std::optional<Tensor> bias;
  std::optional<Tensor> peepholes;
  if (node.has_input(kBias)) bias = operand(kBias, {2 * gates}, "B");
  if (node.has_input(kPeepholes)) peepholes = operand(kPeepholes, {3 * hidden}, "P");
  const std::optional<Tensor> lengths = read_lengths(node, x.dim(0), batch);
  State initial;
  for (int index = kFirstState; index < kFirstState + states; ++index) {
    const Shape shape = {directions, batch, hidden};
    initial.push_back(node.has_input(index)
                          ? with_shape(swap_batch(cast(node.input(index, 3), x.dtype())), shape,
                                       "the initial state")
                          : ops::full(node.builder(), x.dtype(), shape, 0.0));
  }
  const std::vector<Activation> activations =
      read_activations(node, default_activations, directions);
  const auto each = std::ssize(default_activations);

  std::vector<State> last(states);
  State all;
  for (int64_t d = 0; d < directions; ++d) {
    nn::RecurrentLayer layer{.cell = cell,
                             .recurrent = transpose(row(r, d), {1, 0}),
                             .input = transpose(row(w, d), {1, 0}),
                             .activations = {activations.begin() + d * each, activations.end()}};
    if (peepholes) layer.peepholes = row(*peepholes, d);
    if (node.has("clip")) layer.clip = node.real("clip");
    if (bias) {
      layer.input_bias = slice(row(*bias, d), 0, 0, gates);
      layer.recurrent_bias = slice(row(*bias, d), 0, gates, gates);
    }
    State state;
    for (const Tensor& both : initial) state.push_back(row(both, d));
    const bool is_reverse = d == 1 || direction == "reverse";
    state = nn::recurrence(layer, x, state, {lengths, is_reverse, node.has_output(0)});
    for (int i = 0; i < states; ++i) last[i].push_back(unsqueeze(state[i], {0}));
    if (node.has_output(0)) all.push_back(unsqueeze(state.back(), {1}));
  }

  const DType type = node.input(kX).dtype();
  State outputs;
  for (const State& parts : last) outputs.push_back(cast(swap_batch(concat(parts, 0)), type));
  if (all.empty()) {
    // The node does not name its first output, so any value can hold that place.
    outputs.insert(outputs.begin(), outputs.front());
  } else {
    const Tensor y = cast(concat(all, 1), type);
    outputs.insert(outputs.begin(), is_batch_first ? move_axis(y, 2, 0) : y);
  }
  return outputs;
}

Results import_rnn(const Node& node) { return import_recurrent(node, Cell::Rnn, 1, 1, {"Tanh"}); }

Results import_gru(const Node& node) {
  const Cell cell = node.flag("linear_before_reset") ? Cell::GruLinearBeforeReset : Cell::Gru;
  return import_recurrent(node, cell, 3, 1, {"Sigmoid", "Tanh"});
}

Results import_lstm(const Node& node) {
  const Cell cell = node.flag("input_forget") ? Cell::CoupledLstm : Cell::Lstm;
  return import_recurrent(node, cell, 4, 2, {"Sigmoid", "Tanh", "Tanh"});
}

}  // namespace

Table recurrent_operators() {
  return {
      {"GRU", import_gru},
      {"LSTM", import_lstm},
      {"RNN", import_rnn},
  };
}

}  // namespace supple::importer
