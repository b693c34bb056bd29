#pragma once

#include <functional>
#include <optional>
#include <vector>

#include "nn/tensors.h"

/// RNN, GRU and LSTM. The inputs of all steps are projected by one GEMM before the loop, which
/// leaves a product with the hidden state and element-wise work for each step.
namespace supple::nn {

enum class Cell : uint8_t {
  Rnn,  ///< One gate and one activation.
  /// The gates are update, reset and candidate. The second activation is the candidate's.
  Gru,
  GruLinearBeforeReset,  ///< The reset gate scales the hidden state's product, after its bias.
  /// The gates are input, output, forget and cell. The second activation is the cell gate's, and
  /// the third makes the hidden state from the cell.
  Lstm,
  CoupledLstm,  ///< The forget gate is 1 less the input gate.
};

using Activation = std::function<Tensor(const Tensor&)>;

/// One direction of a layer. Its matrices multiply from the right.
struct RecurrentLayer {
  Cell cell;
  Tensor recurrent;  ///< [hidden, gates * hidden].
  Tensor input;      ///< [features, gates * hidden].
  std::vector<Activation> activations;
  std::optional<Tensor> input_bias = {}, recurrent_bias = {};  ///< [gates * hidden]. Both or none.
  std::optional<Tensor> peepholes = {};                        ///< [3 * hidden].
  std::optional<double> clip = {};  ///< A bound on what goes into a gate's activation.
};

/// Tensors of [batch, hidden]: the hidden state, and then an LSTM's cell.
using State = std::vector<Tensor>;

struct RecurrenceOptions {
  /// int64 [batch, 1], from 0 to steps. A row of the batch rests at steps beyond its length.
  std::optional<Tensor> lengths = {};
  bool is_reverse = false;
  bool keeps_all = false;
};

/// Runs `layer` over `x` of [steps, batch, features]. Gives the last state, and then the hidden
/// states of all steps if `keeps_all`. The caller has checked the shapes and the lengths.
State recurrence(const RecurrentLayer& layer, const Tensor& x, const State& initial,
                 const RecurrenceOptions& options);

}  // namespace supple::nn
