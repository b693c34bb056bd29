// A route leads from a token to one of its experts. The routes are sorted by expert, and a loop
// takes a trip for each expert that has any. So an expert multiplies all of its tokens at once, and
// the weights of the others are not read. Each token then adds its own results, best first, so its
// sum does not depend on the tokens beside it.
//
// Where the number of experts is constant, a trip finds its expert by bisection and each has a
// branch of its own. Its weights are constants there, which the passes pack and keep narrow.

#include "nn/experts.h"

#include "nn/loop.h"

namespace supple::nn {
namespace {

using ir::Primitive;

/// Beyond this many, the experts share one body, which reads their weights as they are stored.
constexpr int64_t kMostBranches = 1024;

/// The result of the expert `number`, which is from `first` to before `end`.
ir::Var bisect(const Expert& expert, const Dim& number, const Tensor& rows, int64_t first,
               int64_t end) {
  if (end - first == 1) return expert(first, rows).var();
  const int64_t middle = (first + end) / 2;
  return rows.builder().branch(
      lt(number, middle), [&] { return bisect(expert, number, rows, first, middle); },
      [&] { return bisect(expert, number, rows, middle, end); });
}

Tensor apply(const Expert& expert, const Dim& number, const Dim& experts, const Tensor& rows) {
  const int64_t count = experts.constant().value_or(0);
  if (count < 1 || count > kMostBranches) return expert(clamp(number, 0, experts - 1), rows);
  return {rows.builder(), bisect(expert, number, rows, 0, count)};
}

/// A row of (value, start, length) for each run of equal values in `sorted`, which has none below
/// 0.
Tensor runs_of(const Tensor& sorted) {
  const Tensor previous = slice(pad(sorted, {1}, {0}, like(sorted, -1)), 0, 0, sorted.size());
  const Tensor starts = nonzero(sorted > previous);
  const Tensor ends =
      slice(pad(starts, {0}, {1}, number(starts, sorted.size())), 0, 1, starts.size());
  const auto column = [](const Tensor& x) { return unsqueeze(x, {1}); };
  return ops::concat({column(take(sorted, 0, starts)), column(starts), column(ends - starts)}, 1);
}

}  // namespace

Tensor choose_experts(const Tensor& scores, int64_t k) {
  const Dim experts = scores.dim(1);
  scores.builder().require(both(ge(Dim(k), 1), le(k, experts)),
                           message("cannot choose ", Dim(k), " of ", experts, " experts"));
  const Tensor from_end = top_k(flipped(scores, 1), k, true);
  return number(from_end, experts - 1) - from_end;
}

Tensor of_chosen(const Tensor& values, const Tensor& chosen) {
  return gather(values, {int64_t{0}, chosen}, chosen.shape());
}

Tensor mix_experts(const Tensor& x, const Routes& routes, const Expert& expert) {
  ir::Builder& builder = x.builder();
  const Dim count = routes.chosen.size();
  const Dim features = x.dim(1);
  const Tensor order = sort_rows(reshape(routes.chosen, {count, 1}));
  const Tensor tokens = order / number(order, routes.chosen.dim(1));
  const Tensor runs = runs_of(take(reshape(routes.chosen, {count}), 0, order));

  // The first part gives the results their shape where there is no token.
  const Tensor nothing = broadcast_to(like(x, 0), {0, features});
  const Loop loop{.limit = runs.dim(0),
                  .initial = {builder.builtin(Primitive::SequenceMake, {nothing.var()})}};
  const auto step = [&](const Dim& trip, const Values& parts) {
    const Shape run = read_values(row(runs, trip));
    const Tensor own = ops::iota(builder, clamp(run[2], 0, shape::kMaxExtent));
    const Tensor rows = take(x, 0, take(tokens, 0, own + number(own, run[1])));
    const Tensor part = apply(expert, run[0], routes.experts, rows);
    return Trip{{builder.builtin(Primitive::SequenceAppend, {parts.front(), part.var()})}};
  };
  const Values parts = run_loop(builder, loop, step).carried;
  const Tensor results(builder, builder.builtin(Primitive::SequenceConcat, parts, {0, 0}));

  const Tensor places = scatter(order, {order}, ops::iota(builder, count));
  const Tensor each = take(results, 0, reshape(places, routes.chosen.shape()));
  return reshape(sum(each * unsqueeze(routes.weights, {2}), {1}), x.shape());
}

}  // namespace supple::nn
