// A token is kept if some query may see it, or if a reader takes it. The masks themselves say so: a
// mask's penalties are what it makes of scores of 0.
//
// A query whose keys all have a penalty gives weight to all of them after all. So a sequence in
// which such a query is kept, keeps every token. So does one that is pooled and has no real token:
// its rows may be NaN, which a weight of 0 does not remove.

#include "passes/rows/needed_tokens.h"

#include <algorithm>

#include "ir/traverse.h"
#include "passes/rows/kept_tokens.h"

namespace supple::passes {
namespace {

using namespace ops;
using Kind = TokenPlan::Reader::Kind;

Tensor with_rank(const Tensor& x, size_t rank) {
  return reshape(x, joined(Shape(rank - x.rank(), 1), x.shape()));
}

/// Whether `x` asks if positions are at least 0, as exports do to give a mask a row for each query.
bool is_always_true(const Tensor& x) {
  if (!as_op(x.var(), kLessEqual) || scalar_value(operand(x.var(), 0)) != 0) return false;
  Var positions = operand(x.var(), 1);
  while (as_op(positions, kReshape)) positions = operand(positions, 0);
  return as_op(positions, kIota) != nullptr;
}

/// What broadcasts to `x`, with length 1 along the axes where its formula shows that it only
/// repeats. The work on it is then in proportion to the tokens, and so suits a GPU's host.
Tensor without_repeats(const Tensor& x, int steps = 8) {
  const auto* apply = x.var()->as<ir::Apply>();
  if (!apply || steps == 0) return x;
  const auto inner = [&](const Var& var) { return without_repeats({x.builder(), var}, steps - 1); };
  if (is_always_true(x)) return like(x, 1);
  if (as_op(x.var(), kBroadcast)) return inner(apply->operands[0]);
  if (auto part = kSlice.match(x.var())) {
    const Tensor whole = with_rank(inner(apply->operands[0]), x.rank());
    Shape from = apply->operands[0]->tensor().shape;
    Shape to = x.shape();
    for (int64_t axis = 0; axis < x.rank(); ++axis) {
      if (whole.dim(axis) != Dim(1)) continue;
      from[axis] = to[axis] = 1;
      part->starts[axis] = 0;
    }
    return slice(broadcast_to(whole, from), part->starts, part->steps, to);
  }
  if (op_of(x.var()).fusion != Fusion::Elementwise || apply->operands.empty()) return x;
  std::vector<Tensor> inputs;
  std::ranges::transform(apply->operands, std::back_inserter(inputs), inner);
  return rebuilt(x.builder(), x.var(), inputs, {});
}

class Needs {
 public:
  Needs(ir::Builder& builder, const TokenPlan& plan)
      : builder_(builder), plan_(plan), grid_{plan.sequences, plan.positions} {}

  NeededTokens find() {
    double penalty = 0;
    for (const auto& attention : plan_.attentions)
      penalty = std::max(penalty, attention.least_penalty);
    Tensor real = nothing();
    Tensor blind = nothing();      // Tokens that are such queries.
    Tensor has_blind = nothing();  // Sequences that have one which is no token.
    for (const TokenPlan::Attention& attention : plan_.attentions) {
      const Tensor mask = penalties(attention);
      const int64_t last = mask.rank() - 1;
      Shape shape = attention.masked->tensor().shape;
      shape[0] = attention.result->tensor().shape[0];
      real = real |
             per_token(!(mask <= -penalty), shape, {attention.sequence, whole_axis(shape, last)});
      const Tensor is_blind = !reduce(BinaryOp::Or, !(mask <= -penalty / 4), {last});
      if (attention.has_token_queries) {
        blind =
            blind | per_token(is_blind, shape, {attention.sequence, whole_axis(shape, last - 1)});
      } else {
        has_blind =
            has_blind | per_token(is_blind, shape, {attention.sequence, whole_axis(shape, last)});
      }
    }
    Tensor kept = real;
    for (const auto& [var, reader] : plan_.readers) {
      builder_.origins = var->origins;
      kept = kept | taken_by(var, reader);
      if (reader.kind != Kind::Picks) has_blind = has_blind | !reduce(BinaryOp::Or, real, {1});
    }
    return {real, kept | has_blind | reduce(BinaryOp::Or, kept & blind, {1})};
  }

 private:
  Tensor nothing() const { return full(builder_, DType::Bool, grid_, int64_t{0}); }

  /// With the rank of the scores.
  Tensor penalties(const MaskedAttention& attention) const {
    const ir::TensorType& scores = attention.scores->tensor();
    std::unordered_map<Var, Tensor> made{
        {attention.scores, constant(builder_, scores.dtype, Shape(scores.shape.size(), 1), {0.0})}};
    for (const Var& var : attention.interior) {
      if (made.contains(attention.masked)) break;
      if (var == attention.scores) continue;
      std::vector<Tensor> inputs;
      for (const Var& input : operands(var->expr))
        inputs.push_back(made.contains(input) ? made.at(input)
                                              : without_repeats({builder_, input}));
      made.emplace(var, rebuilt(builder_, var, inputs, {}));
    }
    return cast(made.at(attention.masked), DType::F32);
  }

  /// For each token, whether any of its `flags` is set. They broadcast to `shape`.
  Tensor per_token(const Tensor& flags, const Shape& shape, const TokenAxes& axes) const {
    const Tensor all = with_rank(flags, shape.size());
    Shape spread = all.shape();
    for (const int64_t axis : {axes.sequence.axis, axes.position.axis}) {
      if (axis >= 0) spread[axis] = shape[axis];
    }
    const Split split = axes.split(spread);
    Tensor any = reshape(broadcast_to(all, spread), split.shape());
    Axes others;
    for (int64_t axis = 0; axis < any.rank(); ++axis) {
      if (axis != split.axis(0) && axis != split.axis(1)) others.push_back(axis);
    }
    any = reduce(BinaryOp::Or, any, others);
    if (split.axis(0) < split.axis(1)) return reshape(any, grid_);
    return transpose(reshape(any, {grid_[1], grid_[0]}), {1, 0});
  }

  /// Where `mask` may be other than 0, without the repetition that spreads it over the features.
  Tensor is_set(Var mask) const {
    while (is_any_of(mask, {kBroadcast, kCast}) && mask->tensor().dtype != DType::F8E8M0)
      mask = operand(mask, 0);
    return cast(Tensor(builder_, mask), DType::Bool);
  }

  Tensor taken_by(const Var& var, const TokenPlan::Reader& reader) const {
    const Var& source = operand(var, reader.operand);
    const Shape& shape = source->tensor().shape;
    const TokenAxes& axes = plan_.tokens.at(source);
    if (reader.kind == Kind::Weighs) {
      const Tensor weighs = cast(Tensor(builder_, operand(var, 0)), DType::Bool);
      const int64_t last = weighs.rank() - 1;
      return per_token(move_axis(reduce(BinaryOp::Or, weighs, {last - 1}), last, last - 1), shape,
                       axes);
    }
    if (reader.kind == Kind::Gates) {
      if (as_op(var, kMul)) return per_token(is_set(operand(var, 1 - reader.operand)), shape, axes);
      const Tensor chooses(builder_, operand(var, 0));
      return per_token(reader.operand == 1 ? chooses : !chooses, shape, axes);
    }
    // The same operator picks the numbers of those tokens.
    const Split split = axes.split(shape);
    const Tensor numbers = on_axes(reshape(iota(builder_, product(grid_)), grid_), split);
    std::vector<Tensor> inputs{reshape(broadcast_to(numbers, split.shape()), shape)};
    for (size_t i = 1; i < operands(var->expr).size(); ++i)
      inputs.emplace_back(builder_, operand(var, i));
    const Tensor picked = without_repeats(rebuilt(builder_, var, inputs, var->tensor().shape));
    const Tensor list = reshape(picked, {picked.size()});
    const Tensor marks = full(builder_, DType::Bool, list.shape(), int64_t{1});
    return reshape(scatter(reshape(nothing(), {product(grid_)}), {list}, marks), grid_);
  }

  ir::Builder& builder_;
  const TokenPlan& plan_;
  Shape grid_;
};

}  // namespace

NeededTokens find_needed_tokens(ir::Builder& builder, const TokenPlan& plan) {
  return Needs(builder, plan).find();
}

}  // namespace supple::passes
