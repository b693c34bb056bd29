// RNN, GRU and LSTM. The inputs of all steps are projected by one matrix product before the loop,
// which leaves a product with the hidden state and element-wise work for each step.

#include <algorithm>

#include "onnx/loop.h"
#include "onnx/operators/activations.h"
#include "onnx/operators/common.h"

namespace supple::importer {
namespace {

// The positions of the inputs.
enum Input : uint8_t { kX, kW, kR, kBias, kLengths, kFirstState, kPeepholes = 7 };

using Activation = std::function<Tensor(const Tensor&)>;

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

/// The parameters of one direction. Matrices are transposed, to multiply from the right.
struct Weights {
  Dim hidden;
  Tensor recurrent;
  std::optional<Tensor> recurrent_bias;
  std::optional<Tensor> peepholes;
  std::vector<Activation> activations;
  std::optional<double> clip;

  /// `count` gates of `x`, from number `first` on.
  Tensor gates(const Tensor& x, int64_t first, int64_t count = 1) const {
    return slice(x, x.rank() - 1, first * hidden, count * hidden);
  }
  Tensor activate(size_t which, const Tensor& x) const {
    return activations[which](clip ? clamp(x, -*clip, *clip) : x);
  }
};

using State = std::vector<Tensor>;  ///< The hidden state comes first.

struct Cell {
  int64_t gates;
  int states;
  std::vector<std::string> default_activations;
  /// The next state, from the step's projected input with its biases.
  State (*step)(const Weights&, const Tensor& input, const State&);
  /// Whether the step adds the recurrent bias itself.
  bool keeps_recurrent_bias = false;
};

State rnn_step(const Weights& w, const Tensor& input, const State& state) {
  return {w.activate(0, input + matmul(state[0], w.recurrent))};
}

Tensor gru_blend(const Tensor& update, const Tensor& candidate, const Tensor& h) {
  return (1 - update) * candidate + update * h;
}

/// The reset gate scales the hidden state before its product, which takes a second one.
State gru_step(const Weights& w, const Tensor& input, const State& state) {
  const Tensor& h = state[0];
  const Tensor both = w.activate(0, w.gates(input, 0, 2) + matmul(h, w.gates(w.recurrent, 0, 2)));
  const Tensor recurrent = matmul(w.gates(both, 1) * h, w.gates(w.recurrent, 2));
  return {gru_blend(w.gates(both, 0), w.activate(1, w.gates(input, 2) + recurrent), h)};
}

State gru_step_linear_before_reset(const Weights& w, const Tensor& input, const State& state) {
  Tensor recurrent = matmul(state[0], w.recurrent);
  if (w.recurrent_bias) recurrent = recurrent + *w.recurrent_bias;
  const Tensor update = w.activate(0, w.gates(input, 0) + w.gates(recurrent, 0));
  const Tensor reset = w.activate(0, w.gates(input, 1) + w.gates(recurrent, 1));
  const Tensor candidate = w.activate(1, w.gates(input, 2) + reset * w.gates(recurrent, 2));
  return {gru_blend(update, candidate, state[0])};
}

/// The gates are in the order input, output, forget, cell.
template <bool couples_forget_gate>
State lstm_step(const Weights& w, const Tensor& input, const State& state) {
  const Tensor all = matmul(state[0], w.recurrent) + input;
  const auto gate = [&](int64_t which, const Tensor& cell) {
    const Tensor own = w.gates(all, which);
    return w.activate(0, w.peepholes ? own + w.gates(*w.peepholes, which) * cell : own);
  };
  const Tensor admit = gate(0, state[1]);
  const Tensor keep = couples_forget_gate ? 1 - admit : gate(2, state[1]);
  const Tensor cell = keep * state[1] + admit * w.activate(1, w.gates(all, 3));
  return {gate(1, cell) * w.activations[2](cell), cell};
}

std::vector<Activation> read_activations(const Node& node, const Cell& cell, int64_t directions) {
  std::vector<std::string> names = cell.default_activations;
  if (node.has("activations")) names = node.texts("activations");
  const size_t each = cell.default_activations.size();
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

/// Runs one direction over `inputs`, [steps, batch, gates]. Gives the last state, and then the
/// hidden states of all steps if `keeps_all`. A row of the batch rests at steps beyond its length.
State run_direction(const Cell& cell, const Weights& weights, const Tensor& inputs,
                    const State& initial, const std::optional<Tensor>& lengths, bool is_reverse,
                    bool keeps_all) {
  ir::Builder& builder = inputs.builder();
  const Dim steps = inputs.dim(0);
  const Tensor zero = like(inputs, 0);
  const auto step = [&](const Dim& trip, const Values& carried) {
    const Dim time = is_reverse ? steps - 1 - trip : trip;
    State state;
    for (const ir::Var& value : carried) state.emplace_back(builder, value);
    State next = cell.step(weights, row(inputs, time), state);
    Tensor output = next[0];
    if (lengths) {
      const Tensor is_active = number(*lengths, time) < *lengths;
      output = where(is_active, output, zero);
      for (size_t i = 0; i < next.size(); ++i) next[i] = where(is_active, next[i], state[i]);
    }
    return Trip{Results(next).values, keeps_all ? Values{output.var()} : Values{}};
  };
  const LoopResult result =
      run_loop(builder, {.limit = steps, .initial = Results(initial).values}, step);

  State outputs;
  for (const ir::Var& value : result.carried) {
    const Tensor last(builder, value);
    // A row without steps ends in zeros, as it does in ONNX Runtime.
    outputs.push_back(lengths ? where(*lengths > 0, last, zero) : last);
  }
  if (keeps_all) {
    const Tensor all(builder, result.stacked.front());
    outputs.push_back(is_reverse ? flipped(all, 0) : all);
  }
  return outputs;
}

Results import_recurrent(const Node& node, const Cell& cell) {
  const std::string direction = node.option("direction", {"forward", "reverse", "bidirectional"});
  const int64_t directions = direction == "bidirectional" ? 2 : 1;
  const bool is_batch_first = node.flag("layout");
  const auto swap_batch = [&](const Tensor& x) { return is_batch_first ? move_axis(x, 1, 0) : x; };
  const Tensor x = swap_batch(widened_float(node.input(kX, 3)));
  const Dim batch = x.dim(1);
  const Dim hidden =
      node.has("hidden_size") ? node.integer("hidden_size") : node.input(kR, 3).dim(2);
  const Dim gates = cell.gates * hidden;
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
  for (int index = kFirstState; index < kFirstState + cell.states; ++index) {
    const Shape shape = {directions, batch, hidden};
    initial.push_back(node.has_input(index)
                          ? with_shape(swap_batch(cast(node.input(index, 3), x.dtype())), shape,
                                       "the initial state")
                          : ops::full(node.builder(), x.dtype(), shape, 0.0));
  }
  const std::vector<Activation> activations = read_activations(node, cell, directions);
  const auto each = std::ssize(cell.default_activations);

  std::vector<State> last(cell.states);
  State all;
  for (int64_t d = 0; d < directions; ++d) {
    Weights weights{.hidden = hidden,
                    .recurrent = transpose(row(r, d), {1, 0}),
                    .activations = {activations.begin() + d * each, activations.end()}};
    if (peepholes) weights.peepholes = row(*peepholes, d);
    if (node.has("clip")) weights.clip = node.real("clip");
    Tensor inputs = matmul(x, transpose(row(w, d), {1, 0}));
    if (bias) {
      const Tensor own = slice(row(*bias, d), 0, 0, gates);
      weights.recurrent_bias = slice(row(*bias, d), 0, gates, gates);
      inputs = inputs + (cell.keeps_recurrent_bias ? own : own + *weights.recurrent_bias);
    }
    State state;
    for (const Tensor& both : initial) state.push_back(row(both, d));
    state = run_direction(cell, weights, inputs, state, lengths, d == 1 || direction == "reverse",
                          node.has_output(0));
    for (int i = 0; i < cell.states; ++i) last[i].push_back(unsqueeze(state[i], {0}));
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

Results import_rnn(const Node& node) { return import_recurrent(node, {1, 1, {"Tanh"}, rnn_step}); }

Results import_gru(const Node& node) {
  const bool is_linear = node.flag("linear_before_reset");
  const auto step = is_linear ? gru_step_linear_before_reset : gru_step;
  return import_recurrent(node, {3, 1, {"Sigmoid", "Tanh"}, step, is_linear});
}

Results import_lstm(const Node& node) {
  const auto step = node.flag("input_forget") ? &lstm_step<true> : &lstm_step<false>;
  return import_recurrent(node, {4, 2, {"Sigmoid", "Tanh", "Tanh"}, step});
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
