#include "nn/recurrent.h"

#include "nn/loop.h"
#include "ops/indexing.h"

namespace supple::nn {
namespace {

/// With so small a state, a trip of a loop takes as long as a step does, so each makes several.
constexpr int64_t kMostUnrolledState = 32;
constexpr int64_t kUnrolledSteps = 8;

/// `count` gates of `x`, from number `first` on.
Tensor gates(const RecurrentLayer& w, const Tensor& x, int64_t first, int64_t count = 1) {
  const Dim hidden = w.recurrent.dim(0);
  return slice(x, x.rank() - 1, first * hidden, count * hidden);
}

Tensor activate(const RecurrentLayer& w, size_t which, const Tensor& x) {
  return w.activations[which](w.clip ? clamp(x, -*w.clip, *w.clip) : x);
}

State rnn_step(const RecurrentLayer& w, const Tensor& input, const State& state) {
  return {activate(w, 0, input + matmul(state[0], w.recurrent))};
}

Tensor gru_blend(const Tensor& update, const Tensor& candidate, const Tensor& h) {
  return (1 - update) * candidate + update * h;
}

/// The reset gate scales the hidden state before its product, which takes a second one.
State gru_step(const RecurrentLayer& w, const Tensor& input, const State& state) {
  const Tensor& h = state[0];
  const Tensor both =
      activate(w, 0, gates(w, input, 0, 2) + matmul(h, gates(w, w.recurrent, 0, 2)));
  const Tensor recurrent = matmul(gates(w, both, 1) * h, gates(w, w.recurrent, 2));
  return {gru_blend(gates(w, both, 0), activate(w, 1, gates(w, input, 2) + recurrent), h)};
}

State gru_step_linear_before_reset(const RecurrentLayer& w, const Tensor& input,
                                   const State& state) {
  Tensor recurrent = matmul(state[0], w.recurrent);
  if (w.recurrent_bias) recurrent = recurrent + *w.recurrent_bias;
  const Tensor update = activate(w, 0, gates(w, input, 0) + gates(w, recurrent, 0));
  const Tensor reset = activate(w, 0, gates(w, input, 1) + gates(w, recurrent, 1));
  const Tensor candidate = activate(w, 1, gates(w, input, 2) + reset * gates(w, recurrent, 2));
  return {gru_blend(update, candidate, state[0])};
}

State lstm_step(const RecurrentLayer& w, const Tensor& input, const State& state) {
  const Tensor all = matmul(state[0], w.recurrent) + input;
  const auto gate = [&](int64_t which, const Tensor& cell) {
    const Tensor own = gates(w, all, which);
    return activate(w, 0, w.peepholes ? own + gates(w, *w.peepholes, which) * cell : own);
  };
  const Tensor admit = gate(0, state[1]);
  const Tensor keep = w.cell == Cell::CoupledLstm ? 1 - admit : gate(2, state[1]);
  const Tensor cell = keep * state[1] + admit * activate(w, 1, gates(w, all, 3));
  return {gate(1, cell) * w.activations[2](cell), cell};
}

/// The next state, from the step's projected input with its biases.
State next_state(const RecurrentLayer& w, const Tensor& input, const State& state) {
  if (w.cell == Cell::Rnn) return rnn_step(w, input, state);
  if (w.cell == Cell::Gru) return gru_step(w, input, state);
  if (w.cell == Cell::GruLinearBeforeReset) return gru_step_linear_before_reset(w, input, state);
  return lstm_step(w, input, state);
}

Values values_of(const State& state) {
  Values values;
  for (const Tensor& tensor : state) values.push_back(tensor.var());
  return values;
}

}  // namespace

State recurrence(const RecurrentLayer& layer, const Tensor& x, const State& initial,
                 const RecurrenceOptions& options) {
  Tensor inputs = matmul(x, layer.input);
  if (const std::optional<Tensor>& own = layer.input_bias) {
    // A bias that the reset gate scales has to be added in the step.
    inputs =
        inputs + (layer.cell == Cell::GruLinearBeforeReset ? *own : *own + *layer.recurrent_bias);
  }
  const std::optional<Tensor>& lengths = options.lengths;
  ir::Builder& builder = inputs.builder();
  const Dim steps = inputs.dim(0);
  const Tensor zero = like(inputs, 0);
  const auto step = [&](const Dim& number, State& state) {
    const Dim time = options.is_reverse ? steps - 1 - number : number;
    State next = next_state(layer, row(inputs, time), state);
    Tensor output = next[0];
    if (lengths) {
      const Tensor is_active = nn::number(*lengths, time) < *lengths;
      output = where(is_active, output, zero);
      for (size_t i = 0; i < next.size(); ++i) next[i] = where(is_active, next[i], state[i]);
    }
    state = next;
    return output;
  };
  LoopResult result{values_of(initial), {}};
  std::vector<Tensor> parts;
  const auto run = [&](const Dim& first, const Dim& trips, int64_t unrolled) {
    const auto trip = [&](const Dim& number, const Values& carried) {
      State state;
      for (const ir::Var& value : carried) state.emplace_back(builder, value);
      std::vector<Tensor> rows;
      rows.reserve(unrolled);
      for (int64_t i = 0; i < unrolled; ++i)
        rows.push_back(unsqueeze(step(first + number * unrolled + i, state), {0}));
      return Trip{values_of(state),
                  options.keeps_all ? Values{ops::concat(rows, 0).var()} : Values{}};
    };
    result = run_loop(builder, {.limit = trips, .initial = result.carried}, trip);
    if (options.keeps_all)
      parts.push_back(ops::reshape({builder, result.stacked.front()},
                                   ops::joined({trips * unrolled}, initial[0].shape())));
  };
  const int64_t unrolled =
      prove(le(layer.recurrent.dim(0), kMostUnrolledState)) ? kUnrolledSteps : 1;
  run(0, steps / unrolled, unrolled);
  if (steps % unrolled != Dim(0)) run(steps - steps % unrolled, steps % unrolled, 1);

  State outputs;
  for (const ir::Var& value : result.carried) {
    const Tensor last(builder, value);
    // A row without steps ends in zeros, as it does in ONNX Runtime.
    outputs.push_back(lengths ? where(*lengths > 0, last, zero) : last);
  }
  if (options.keeps_all) {
    const Tensor all = ops::concat(parts, 0);
    outputs.push_back(options.is_reverse ? flipped(all, 0) : all);
  }
  return outputs;
}

}  // namespace supple::nn
