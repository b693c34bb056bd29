#include "nn/pairwise_coupling.h"

#include "nn/loop.h"

namespace supple::nn {
namespace {

constexpr int64_t kMostSweeps = 100;
constexpr double kTolerance = 0.005;

/// It minimizes p'Qp among the p that sum to 1. At the least, each element of Qp equals p'Qp.
struct Iterate {
  Tensor p, gradient, value;

  Iterate(const Tensor& p, const Tensor& q)
      : p(p),
        gradient(squeeze(sum(q * unsqueeze(p, {0}), {1}), {1})),
        value(sum(p * gradient, {0})) {}
};

/// Moves each element of p in turn to its best value, in the rows that are `unsettled`.
Tensor sweep(const Tensor& q, const Iterate& start, const Tensor& unsettled) {
  ir::Builder& builder = q.builder();
  const Tensor classes = ops::iota(builder, q.dim(0), 0, 2);
  const Loop loop{q.dim(0), {start.p.var(), start.gradient.var(), start.value.var()}};
  const LoopResult result = run_loop(builder, loop, [&](const Dim& i, const Values& carried) {
    const Tensor p(builder, carried[0]), gradient(builder, carried[1]), value(builder, carried[2]);
    const Tensor couplings = row(q, i);
    const Tensor curvature = slice(couplings, 0, i, 1);
    const Tensor slope = slice(gradient, 0, i, 1);
    const Tensor step = where(unsettled, (value - slope) / curvature, like(p, 0));
    const Tensor total = 1 + step;
    return Trip{{(where(equal(classes, number(classes, i)), p + step, p) / total).var(),
                 ((gradient + step * couplings) / total).var(),
                 ((value + step * (step * curvature + 2 * slope)) / total / total).var()}};
  });
  return {builder, result.carried[0]};
}

}  // namespace

Tensor couple_pairs(const Tensor& wins) {
  ir::Builder& builder = wins.builder();
  const Dim classes = wins.dim(0);
  const Tensor losses = transpose(wins, {1, 0, 2});
  const Tensor is_diagonal =
      equal(ops::iota(builder, classes, 0, 3), ops::iota(builder, classes, 1, 3));
  const Tensor q = where(is_diagonal, sum(losses * losses, {1}), -(wins * losses));
  const Tensor share = 1 / number(wins, classes);

  const Loop loop{kMostSweeps, {broadcast_to(share, {classes, wins.dim(2)}).var()}};
  const LoopResult result = run_loop(builder, loop, [&](const Dim&, const Values& carried) {
    const Iterate now({builder, carried[0]}, q);
    const Tensor unsettled =
        reduce(BinaryOp::Or, abs(now.gradient - now.value) >= kTolerance * share, {0});
    const Dim continues = read_values(reduce(BinaryOp::Or, unsettled, {1})).front();
    return Trip{{sweep(q, now, unsettled).var()}, {}, continues};
  });
  return {builder, result.carried[0]};
}

}  // namespace supple::nn
