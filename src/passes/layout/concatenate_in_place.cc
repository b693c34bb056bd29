// Concatenation in place.
//
// A concatenation becomes an `empty` tensor and one `insert` for each part. Fusion then makes each
// part's kernel write straight into the result, so a part is never copied unless something else
// needs it too. A chain of concatenations that each extend the one before, as in a DenseNet, shares
// the tensor of the last, and each earlier one becomes a slice of it.
//
// Small concatenations are left alone: they cost less inside the kernel that reads them. One of
// very many small parts is made from several, so that no kernel has thousands of arguments.

#include <algorithm>
#include <utility>

#include "ir/traverse.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace supple::passes {
namespace {

constexpr int64_t kMinElements = 1024;
/// Along the contiguous axis, a shorter part would fill only a piece of each cache line.
constexpr int64_t kMinPartWidth = 8;
constexpr int64_t kMostSmallParts = 64;
/// The parts in one launch, among which each of its threads must find its own.
constexpr size_t kMostShared = 8;

int64_t axis_of(const Var& concat) { return ops::kConcat.of(concat).axis; }

bool is_worthwhile(const Var& var) {
  const ir::Apply* concat = ops::as_op(var, ops::kConcat);
  if (!concat) return false;
  const auto size = product(var->tensor().shape).constant();
  if (size && *size < kMinElements) return false;
  const int64_t axis = axis_of(var);
  return std::ranges::any_of(concat->operands, [&](const Var& part) {
    const Dim run = product(std::span(part->tensor().shape).subspan(axis));
    return run.constant().value_or(kMinPartWidth) >= kMinPartWidth;
  });
}

Tensor in_stages(std::vector<Tensor> parts, int64_t axis) {
  if (std::ssize(parts) <= kMostSmallParts) return concat(parts, axis);
  std::vector<Tensor> fewer;
  for (auto begin = parts.begin(); begin != parts.end();) {
    const auto end = std::ranges::next(begin, kMostSmallParts, parts.end());
    fewer.push_back(ops::concat({std::exchange(begin, end), end}, axis));
  }
  return in_stages(std::move(fewer), axis);
}

/// Rewrites a concatenation that starts with all the parts of an earlier one to extend that one.
class Chainer {
 public:
  explicit Chainer(const ir::Module& module) {
    for (const auto& [name, function] : module.functions) find_prefixes(function.body);
  }

  std::optional<Tensor> operator()(const Application& app) {
    if (!app.is(ops::kConcat)) return std::nullopt;
    if (!is_worthwhile(app.old)) return in_stages(app.operands, axis_of(app.old));
    Application shorter = app;
    if (const auto prefix = prefixes_.find(app.old); prefix != prefixes_.end()) {
      const int64_t covered = std::ssize(operands(prefix->second->expr));
      shorter.operands.erase(shorter.operands.begin() + 1, shorter.operands.begin() + covered);
      shorter.operands[0] = made_.at(prefix->second);
    }
    return made_.emplace(app.old, shorter.apply()).first->second;
  }

 private:
  void find_prefixes(const ir::Block& block) {
    std::unordered_map<Var, Var> latest;  // By its first part.
    for (const Var& var : block.bindings) {
      for (const ir::Block* inner : blocks(var->expr)) find_prefixes(*inner);
      if (!is_worthwhile(var)) continue;
      const std::vector<Var> parts = operands(var->expr);
      const Var earlier = std::exchange(latest[parts[0]], var);
      if (!earlier || axis_of(earlier) != axis_of(var)) continue;
      const std::vector<Var> prefix = operands(earlier->expr);
      if (std::ranges::mismatch(prefix, parts).in1 == prefix.end()) prefixes_.emplace(var, earlier);
    }
  }

  std::unordered_map<Var, Var> prefixes_;
  std::unordered_map<Var, Tensor> made_;
};

class Placer {
 public:
  Placer(const ir::Module& module, bool saves_launches)
      : uses_(count_uses(module)), most_shared_(saves_launches ? kMostShared : 1) {
    for (const auto& [name, function] : module.functions) find_chains(function.body);
  }

  std::optional<Tensor> operator()(const Application& app) {
    if (!is_worthwhile(app.old)) return std::nullopt;
    const int64_t axis = axis_of(app.old);
    const auto extended = written_.find(app.old->as<ir::Apply>()->operands[0]);
    const bool continues = extended != written_.end() && next_.at(extended->first) == app.old;
    Tensor whole = continues ? Tensor(app.builder, extended->second) : allocated(app);
    Shape starts(whole.rank(), 0);
    if (continues) starts[axis] = app.operands[0].dim(axis);
    for (size_t first = continues ? 1 : 0, end = 0; first < app.operands.size(); first = end) {
      end = end_of_insert(app.old, first);
      const auto parts = std::span(app.operands).subspan(first, end - first);
      const Tensor inserted =
          parts.size() == 1 ? parts[0] : ops::concat({parts.begin(), parts.end()}, axis);
      whole = ops::make(ops::kInsert, {whole, inserted}, {starts});
      starts[axis] = starts[axis] + inserted.dim(axis);
    }
    if (next_.contains(app.old)) written_.emplace(app.old, whole.var());
    return slice(whole, axis, 0, starts[axis]);
  }

 private:
  /// Whether `part` comes out of a kernel that is needed anyway, such as a product's.
  bool has_kernel(const Var& part, int steps = 8) const {
    const auto* apply = part->as<ir::Apply>();
    if (!apply || uses_.at(part.get()) > 1) return false;
    const ops::Fusion fusion = ops::op_of(part).fusion;
    if (fusion == ops::Fusion::Movement && !ops::is_any_of(part, {ops::kReshape, ops::kTranspose}))
      return false;
    if (steps == 0 || (fusion != ops::Fusion::Elementwise && fusion != ops::Fusion::Movement))
      return true;
    return std::ranges::any_of(apply->operands,
                               [&](const Var& operand) { return has_kernel(operand, steps - 1); });
  }

  /// The part after those that are inserted together with number `first`.
  size_t end_of_insert(const Var& concat, size_t first) const {
    const std::vector<Var>& parts = concat->as<ir::Apply>()->operands;
    size_t end = first + 1;
    while (end < std::min(parts.size(), first + most_shared_) && !has_kernel(parts[end - 1]) &&
           !has_kernel(parts[end]))
      ++end;
    return end;
  }

  /// The tensor for `app` and for the concatenations that extend it.
  Tensor allocated(const Application& app) const {
    const int64_t axis = axis_of(app.old);
    Var last = app.old;
    while (next_.contains(last)) last = next_.at(last);
    Dim length = 0;
    for (const Tensor& part : app.operands) length = length + part.dim(axis);
    Shape shape = app.operands[0].shape();
    shape[axis] = last == app.old ? length : last->tensor().shape[axis];
    return ops::make(app.builder, ops::kEmpty, {}, {shape, app.operands[0].dtype()});
  }

  /// A chain stays in one block and has constant lengths, so its end is known when it starts.
  void find_chains(const ir::Block& block) {
    std::unordered_map<Var, bool> is_open;
    for (const Var& var : block.bindings) {
      for (const ir::Block* inner : blocks(var->expr)) find_chains(*inner);
      if (!is_worthwhile(var) || !var->tensor().shape[axis_of(var)].constant()) continue;
      const Var& first = var->as<ir::Apply>()->operands[0];
      if (is_open[first] && axis_of(first) == axis_of(var)) {
        next_.emplace(first, var);
        is_open[first] = false;
      }
      is_open[var] = true;
    }
  }

  ir::ValueMap<const ir::Node*, int> uses_;
  size_t most_shared_;
  std::unordered_map<Var, Var> next_;     ///< The concatenation that extends each one.
  std::unordered_map<Var, Var> written_;  ///< The shared tensor, as each one leaves it.
};

}  // namespace

ir::Module concatenate_in_place(const ir::Module& module, bool saves_launches) {
  const ir::Module chained = rewrite(module, Chainer(module));
  return rewrite(chained, Placer(chained, saves_launches));
}

}  // namespace supple::passes
