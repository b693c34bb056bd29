// Concatenation in place.
//
// A concatenation becomes an `empty` tensor and one `insert` for each part. Fusion then makes each
// part's kernel write straight into the result, so a part is never copied unless something else
// needs it too. A chain of concatenations that each extend the one before, as in a DenseNet, shares
// the tensor of the last, and each earlier one becomes a slice of it.
//
// Small concatenations are left alone: they cost less inside the kernel that reads them.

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

int64_t axis_of(const Var& concat) { return concat->as<ir::Apply>()->attributes.integer("axis"); }

bool is_worthwhile(const Var& var) {
  const ir::Apply* concat = ops::as_op(var, "concat");
  if (!concat) return false;
  const auto size = product(var->tensor().shape).constant();
  if (size && *size < kMinElements) return false;
  return std::ranges::any_of(concat->operands, [&](const Var& part) {
    const Dim run = product(std::span(part->tensor().shape).subspan(axis_of(var)));
    return run.constant().value_or(kMinPartWidth) >= kMinPartWidth;
  });
}

/// Rewrites a concatenation that starts with all the parts of an earlier one to extend that one.
class Chainer {
 public:
  explicit Chainer(const ir::Module& module) {
    for (const auto& [name, function] : module.functions) find_prefixes(function.body);
  }

  std::optional<Tensor> operator()(const Site& site) {
    if (!site.is("concat")) return std::nullopt;
    Site shorter = site;
    if (const auto prefix = prefixes_.find(site.old); prefix != prefixes_.end()) {
      const int64_t covered = std::ssize(operands(prefix->second->expr));
      shorter.operands.erase(shorter.operands.begin() + 1, shorter.operands.begin() + covered);
      shorter.operands[0] = made_.at(prefix->second);
    }
    return made_.emplace(site.old, shorter.apply()).first->second;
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
  explicit Placer(const ir::Module& module) {
    for (const auto& [name, function] : module.functions) find_chains(function.body);
  }

  std::optional<Tensor> operator()(const Site& site) {
    if (!is_worthwhile(site.old)) return std::nullopt;
    const int64_t axis = axis_of(site.old);
    Shape shape = site.operands[0].shape();
    const auto extended = written_.find(site.old->as<ir::Apply>()->operands[0]);
    const bool continues = extended != written_.end() && next_.at(extended->first) == site.old;

    Var last = site.old;
    while (next_.contains(last)) last = next_.at(last);
    Shape starts(shape.size(), 0);
    for (const Tensor& part : site.operands) starts[axis] = starts[axis] + part.dim(axis);
    shape[axis] = last == site.old ? starts[axis] : last->tensor().shape[axis];
    const std::string dtype(info(site.operands[0].dtype()).ir_name);
    Tensor whole = continues
                       ? Tensor(site.builder, extended->second)
                       : ops::make(site.builder, "empty", {}, {{"shape", shape}, {"dtype", dtype}});

    starts[axis] = 0;
    for (size_t i = 0; i < site.operands.size(); ++i) {
      if (i > 0 || !continues) {
        whole = ops::make("insert", {whole, site.operands[i]}, {{"starts", starts}});
      }
      starts[axis] = starts[axis] + site.operands[i].dim(axis);
    }
    if (last != site.old) written_.emplace(site.old, whole.var());
    return slice(whole, axis, 0, starts[axis]);
  }

 private:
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

  std::unordered_map<Var, Var> next_;     ///< The concatenation that extends each one.
  std::unordered_map<Var, Var> written_;  ///< The shared tensor, as each one leaves it.
};

}  // namespace

ir::Module concatenate_in_place(const ir::Module& module) {
  const ir::Module chained = rewrite(module, Chainer(module));
  return rewrite(chained, Placer(chained));
}

}  // namespace supple::passes
