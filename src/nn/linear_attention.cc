// A trip reads the state twice: for one product with the decayed queries and key, and to update it.
// The queries' share of the update is added to their results apart.

#include "nn/linear_attention.h"

#include "nn/loop.h"

namespace supple::nn {

LinearAttention linear_attention(const LinearAttentionInputs& inputs, const Tensor& state) {
  ir::Builder& builder = state.builder();
  const Dim queries = inputs.query.dim(3);
  Tensor probes = inputs.rate ? ops::concat({inputs.query, inputs.key}, 3) : inputs.query;
  if (inputs.decay) probes = probes * *inputs.decay;
  const Tensor overlaps = sum(inputs.query * inputs.key, {4});

  const auto step = [&](const Dim& position, const Values& carried) {
    const auto column = [&](const Tensor& x) { return move_axis(row(x, position), 2, 3); };
    Tensor memory(builder, carried.front());
    const Tensor recalled = matmul(row(probes, position), memory);
    Tensor news = row(inputs.value, position);
    if (inputs.rate) news = row(*inputs.rate, position) * (news - slice(recalled, 2, queries, 1));
    if (inputs.decay) memory = memory * column(*inputs.decay);
    memory = reshape(memory + column(inputs.key) * news, state.shape());
    const Tensor result = slice(recalled, 2, 0, queries) + row(overlaps, position) * news;
    return Trip{{memory.var()}, {result.var()}};
  };
  const LoopResult last =
      run_loop(builder, {.limit = inputs.query.dim(0), .initial = {state.var()}}, step);
  return {{builder, last.stacked.front()}, {builder, last.carried.front()}};
}

}  // namespace supple::nn
