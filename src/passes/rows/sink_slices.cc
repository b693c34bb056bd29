// Computes only the position that is read.
//
// A classifier reads its first token, and a language model may be asked for its last. Such a slice
// of one position moves up through every operator that keeps positions apart, and all of whose
// users want only that one. So it takes the last layer's attention too, up to its keys and values.

#include <algorithm>
#include <ranges>

#include "ir/traverse.h"
#include "passes/passes.h"
#include "passes/rows/factors.h"

namespace supple::passes {
namespace {

using namespace ops;

struct Position {
  Factor factor;
  Dim at;

  bool operator==(const Position&) const = default;
};

/// The one position of its operand that `var` takes, if it is such a slice.
std::optional<Position> taken_position(const Var& var) {
  const auto slice = kSlice.match(var);
  if (!slice || !is_float(var->tensor().dtype)) return std::nullopt;
  const Shape& whole = operand(var, 0)->tensor().shape;
  std::optional<Position> found;
  for (int64_t axis = 0; axis < std::ssize(whole); ++axis) {
    if (slice->shape[axis] == whole[axis] && slice->starts[axis] == Dim(0) &&
        slice->steps[axis] == Dim(1))
      continue;
    if (found || slice->shape[axis] != Dim(1) || whole[axis] == Dim(1)) return std::nullopt;
    found = {whole_axis(whole, axis), slice->starts[axis]};
  }
  return found;
}

Tensor at_position(const Tensor& x, const Shape& shape, const Position& position) {
  const Split split(shape, {position.factor});
  return reshape(slice(reshape(x, split.shape()), split.axis(0), position.at, 1),
                 split.merged({1}));
}

class Sinker {
 public:
  explicit Sinker(const ir::Module& module) {
    for (const auto& [name, function] : module.functions) plan(function.body);
  }

  bool has_work() const { return !members_.empty(); }

  /// The slice comes after its check, so all that it reaches is built again where it stands.
  std::optional<Tensor> operator()(const Application& app) {
    if (const auto found = members_.find(app.old); found != members_.end()) {
      found->second.operands = app.operands;
      return std::nullopt;
    }
    if (!taken_position(app.old) || !members_.contains(operand(app.old, 0))) return std::nullopt;
    std::vector<Var> pending{operand(app.old, 0)};
    while (!pending.empty()) {
      const std::vector<Var> inputs = operands(pending.back()->expr);
      const auto waiting = std::ranges::find_if(inputs, [&](const Var& input) {
        return members_.contains(input) && !members_.at(input).made;
      });
      if (waiting != inputs.end()) {
        pending.push_back(*waiting);
      } else {
        build(app.builder, pending.back());
        pending.pop_back();
      }
    }
    return members_.at(operand(app.old, 0)).made;
  }

 private:
  /// An application of which one position is wanted.
  struct Member {
    Position position;
    std::vector<std::optional<Position>> behind;  ///< What that takes of each operand, if not all.
    std::vector<Tensor> operands = {};
    std::optional<Tensor> made = {};
  };

  void plan(const ir::Block& block) {
    // What all the users so far want of each value. Nothing stands for the whole.
    std::unordered_map<Var, std::optional<Position>> wanted{{block.result, std::nullopt}};
    const auto want = [&](const Var& var, const std::optional<Position>& position) {
      if (auto [entry, is_new] = wanted.emplace(var, position); entry->second != position)
        entry->second.reset();
    };
    for (const Var& var : block.bindings | std::views::reverse) {
      for (const ir::Block* inner : blocks(var->expr)) plan(*inner);
      const auto own = wanted.find(var);
      if (const Member* member =
              own != wanted.end() && own->second ? admit(var, *own->second) : nullptr) {
        for (size_t i = 0; i < member->behind.size(); ++i) want(operand(var, i), member->behind[i]);
      } else {
        for (const Var& used : free_vars(var)) want(used, taken_position(var));
      }
      wanted.erase(var);
    }
  }

  const Member* admit(const Var& var, const Position& position) {
    const auto factors =
        constants_.contains(var) ? std::nullopt : factors_behind(var, position.factor);
    if (!factors) return nullptr;
    Member member{position, {}};
    for (size_t i = 0; i < factors->size(); ++i) {
      const Factor& factor = (*factors)[i];
      if (factor.extent == Dim(1)) {
        member.behind.emplace_back();
        continue;
      }
      // Weights stay whole, as the passes that pack them expect.
      if (as_op(var, kMatmul) && constants_.contains(operand(var, i))) return nullptr;
      const Dim is_own = factor.extent == position.factor.extent ? Dim(1) : ne(factor.extent, 1);
      member.behind.emplace_back(Position{factor, select(is_own, position.at, 0)});
    }
    return &members_.emplace(var, std::move(member)).first->second;
  }

  void build(ir::Builder& builder, const Var& var) {
    Member& member = members_.at(var);
    if (member.made) return;
    builder.origins = var->origins;
    for (size_t i = 0; i < member.behind.size(); ++i) {
      const Var& input = operand(var, i);
      if (const auto inner = members_.find(input); inner != members_.end()) {
        member.operands[i] = inner->second.made.value_or(member.operands[i]);
      } else if (const auto& position = member.behind[i]) {
        member.operands[i] = at_position(member.operands[i], input->tensor().shape, *position);
      }
    }
    member.made = rebuilt(builder, var, member.operands,
                          Split(var->tensor().shape, {member.position.factor}).merged({1}));
  }

  Constants constants_;
  std::unordered_map<Var, Member> members_;
};

}  // namespace

ir::Module sink_slices(const ir::Module& module) {
  Sinker sinker(module);
  return sinker.has_work() ? rewrite(module, std::ref(sinker)) : module;
}

}  // namespace supple::passes
