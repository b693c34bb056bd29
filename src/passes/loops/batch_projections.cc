// Batches the input projection of a recurrence over time.
//
// A trip that multiplies its own row of a sequence by fixed weights would fetch all those weights
// for one row. Instead the loop carries the products of a block of rows, and computes the next
// block when it leaves this one. Blocks keep the memory bounded, and likewise the work that is
// wasted if the loop ends early. Only rows that follow the trip's number, up or down, are batched.

#include <algorithm>
#include <utility>

#include "ir/copy.h"
#include "ir/traverse.h"
#include "passes/loops/loop_form.h"
#include "passes/passes.h"

namespace supple::passes {
namespace {

/// A block makes a product of about this many rows, from no fewer trips than this.
constexpr int64_t kBlockRows = 96;
constexpr int64_t kMinBlockTrips = 4;

/// Row `at` of an axis of `length`.
struct Row {
  Dim at, length;
  bool is_forward;

  bool operator==(const Row&) const = default;
};

struct Projection {
  Var product;
  Var sequence;
  int64_t axis;
  Row row;
};

std::optional<Projection> as_projection(const Var& var, const LoopForm& loop) {
  const ir::Apply* product = ops::as_op(var, ops::kMatmul);
  const auto is_given = [&](const Var& x) { return !x->as<ir::Apply>() && loop.is_invariant(x); };
  const auto is_invariant = [&](const Dim& dim) { return loop.is_invariant(dim); };
  if (!product || !std::ranges::all_of(var->tensor().shape, is_invariant)) return std::nullopt;
  const Var& weights = product->operands[1];
  if (weights->tensor().shape.size() != 2 || !(is_given(weights) || is_plain_constant(weights))) {
    return std::nullopt;
  }
  Var row = product->operands[0];
  if (!std::ranges::all_of(row->tensor().shape, is_invariant)) return std::nullopt;
  const Dim size = shape::product(row->tensor().shape);
  while (const ir::Apply* reshape = ops::as_op(row, ops::kReshape)) row = reshape->operands[0];
  const ir::Apply* slice = ops::as_op(row, ops::kSlice);
  if (!slice || !is_given(slice->operands[0])) return std::nullopt;

  const ops::SliceAttributes cut = ops::kSlice.of(row);
  const Shape& starts = cut.starts;
  const int64_t axis = std::ranges::find_if_not(starts, is_invariant) - starts.begin();
  if (axis == std::ssize(starts) || !loop.uses_only_own_dims(starts[axis])) return std::nullopt;
  Shape shape = slice->operands[0]->tensor().shape;
  const Dim length = std::exchange(shape[axis], 1);
  const Dim step = loop.step_of(starts[axis]);
  const bool is_whole_row = shape == row->tensor().shape && shape::product(shape) == size &&
                            std::ranges::count(starts, Dim(0)) + 1 == std::ssize(starts) &&
                            cut.steps == Shape(shape.size(), 1);
  if (!is_whole_row || (step != Dim(1) && step != Dim(-1))) return std::nullopt;
  return Projection{var, slice->operands[0], axis, {starts[axis], length, step == Dim(1)}};
}

/// Those that use the same row as the first.
std::vector<Projection> find_projections(const LoopForm& loop) {
  std::vector<Projection> found;
  for (const Var& var : loop.trip().bindings) {
    const auto projection = as_projection(var, loop);
    if (projection && (found.empty() || projection->row == found[0].row)) {
      found.push_back(*projection);
    }
  }
  return found;
}

/// Makes the function that carries the rows from `first` to `first + count` of each projection.
class Batcher {
 public:
  Batcher(ir::Module& module, const ir::Function& old, const LoopForm& loop,
          std::vector<Projection> projections)
      : builder_(module), old_(old), loop_(loop), projections_(std::move(projections)) {
    made_.name = builder_.unused_function_name(old.name + "_batched");
    made_.dims = ops::joined(old.dims, {first_, count_});
    made_.result = old.result;
    for (const Var& var : old.parameters) {
      made_.parameters.push_back(copier_.values[var.get()] = ir::make_parameter(var->type));
    }
    for (const Projection& projection : projections_) {
      blocks_.push_back(ir::make_parameter(block_type(projection, count_)));
    }
    made_.parameters = ops::joined(made_.parameters, blocks_);
  }

  void finish() {
    const Dim& at = projections_[0].row.at;
    const Dim is_at_hand = both(ge(at, first_), lt(at, first_ + count_));
    const Dim& goes_on = loop_.branch().condition;
    const auto choose = [&](const Dim& condition, const ir::Block& yes, const ir::Block& no) {
      return builder_.block(
          [&] { return builder_.bind(old_.body.result->type, ir::If{condition, yes, no}); });
    };
    const ir::Block otherwise = choose(goes_on, builder_.block([&] { return refill(); }, goes_on),
                                       copier_.copy(loop_.branch().no));
    made_.body =
        choose(both(goes_on, is_at_hand), builder_.block([&] { return trip(); }), otherwise);
    builder_.module().functions[made_.name] = made_;

    std::vector<Var> arguments = old_.parameters;
    builder_.module().functions.at(old_.name).body = builder_.block([&] {
      for (const Projection& projection : projections_) {
        const ir::TensorType type = block_type(projection, 0);
        arguments.push_back(ops::full(builder_, type.dtype, type.shape, int64_t{0}).var());
      }
      return call(ops::joined(old_.dims, {0, 0}), arguments);
    });
  }

 private:
  static ir::TensorType block_type(const Projection& projection, const Dim& count) {
    const ir::TensorType& one = projection.product->tensor();
    return {one.dtype, ops::joined({count}, one.shape)};
  }

  Var call(Shape dims, std::vector<Var> arguments) {
    return builder_.bind(old_.result, ir::Call{made_.name, std::move(dims), std::move(arguments)});
  }

  Var trip() {
    for (const Var& var : loop_.trip().bindings) {
      builder_.origins = var->origins;
      if (var == loop_.trip().result) break;
      const auto found = std::ranges::find(projections_, var, &Projection::product);
      if (found == projections_.end()) {
        const Var copy = copier_.copy(var);
        copier_.values[var.get()] = builder_.bind(copy->type, copy->expr);
      } else {
        const Tensor block(builder_, blocks_[found - projections_.begin()]);
        copier_.values[var.get()] =
            reshape(slice(block, 0, found->row.at - first_, 1), var->tensor().shape).var();
      }
    }
    std::vector<Var> arguments = loop_.next().arguments;
    for (Var& argument : arguments) argument = copier_.lookup(argument);
    return call(ops::joined(loop_.next().dims, {first_, count_}), ops::joined(arguments, blocks_));
  }

  Var refill() {
    // The model's own check of the row comes first, since it has the better message.
    for (const Var& var : loop_.trip().bindings) {
      builder_.origins = var->origins;
      if (var == projections_[0].product) break;
      const auto* require = var->as<ir::Require>();
      const auto is_known = [&](const Dim& dim) { return loop_.uses_only_own_dims(dim); };
      if (require && std::ranges::all_of(used_dims(var->expr), is_known)) {
        builder_.require(require->check.condition, require->check.message);
      }
    }
    const auto& [at, length, is_forward] = projections_[0].row;
    builder_.require(both(ge(at, 0), lt(at, length)), ir::message("there is no row ", at));
    const Dim rows = product(ops::leading(projections_[0].product->tensor().shape));
    const Dim most = max(kBlockRows / max(rows, 1), kMinBlockTrips);
    const Dim count = clamp(is_forward ? length - at : at + 1, 0, most);
    const Dim first = max(is_forward ? at : at + 1 - count, 0);

    std::vector<Var> arguments(made_.parameters.begin(),
                               made_.parameters.end() - std::ssize(blocks_));
    for (const Projection& projection : projections_) {
      builder_.origins = projection.product->origins;
      const std::vector<Var>& operands = projection.product->as<ir::Apply>()->operands;
      const Tensor sequence(builder_, copier_.lookup(projection.sequence));
      const Tensor block =
          move_axis(slice(sequence, projection.axis, first, count), projection.axis, 0);
      const Tensor weights = is_plain_constant(operands[1])
                                 ? repeat_constant(builder_, operands[1])
                                 : Tensor(builder_, copier_.lookup(operands[1]));
      arguments.push_back(
          matmul(reshape(block, ops::joined({count}, operands[0]->tensor().shape)), weights).var());
    }
    return call(ops::joined(old_.dims, {first, count}), arguments);
  }

  ir::Builder builder_;
  const ir::Function& old_;
  const LoopForm& loop_;
  std::vector<Projection> projections_;
  Dim first_ = Dim::symbol("first");
  Dim count_ = Dim::symbol("count");
  std::vector<Var> blocks_;
  ir::Function made_;
  ir::Copier copier_;
};

}  // namespace

ir::Module batch_projections(const ir::Module& module) {
  ir::Module result = module;
  for (const auto& [name, function] : module.functions) {
    const auto loop = LoopForm::of(function);
    if (!loop) continue;
    std::vector<Projection> projections = find_projections(*loop);
    if (!projections.empty()) Batcher(result, function, *loop, std::move(projections)).finish();
  }
  return result;
}

}  // namespace supple::passes
