#include "passes/rows/attentions.h"

#include <algorithm>
#include <cmath>

#include "ir/traverse.h"
#include "ops/definition.h"
#include "passes/rows/typical_sizes.h"
#include "passes/softmax.h"

namespace supple::passes {
namespace {

using namespace ops;

/// Models hide a key by adding -10,000 or less. That counts where the scores are far smaller, and
/// otherwise only a penalty that stands for infinity does.
constexpr double kLeastPenalty = 9000;
constexpr double kMargin = 1000;
constexpr double kEndlessPenalty = 1e30;
/// Operators between the scores and the weights.
constexpr int kMostSteps = 8;
constexpr size_t kMostInterior = 40;

/// The way from a softmax's input back to the product that it is made from, and its scale.
struct Trail {
  Var scores;
  double scale = 1;
};

std::optional<Trail> find_scores(const Var& var, int steps = kMostSteps) {
  if (as_op(var, kMatmul)) return Trail{var};
  if (steps == 0 || !is_any_of(var, {kAdd, kSub, kMul, kDiv, kMax, kMin, kTanh, kWhere, kCast}))
    return std::nullopt;
  const std::vector<Var> inputs = operands(var->expr);
  std::optional<Trail> found;
  for (size_t i = 0; i < inputs.size(); ++i) {
    auto trail = find_scores(inputs[i], steps - 1);
    if (!trail) continue;
    if (found || !is_float(inputs[i]->tensor().dtype) || (as_op(var, kDiv) && i > 0))
      return std::nullopt;
    if (is_any_of(var, {kMul, kDiv})) {
      const auto factor = scalar_value(inputs[1 - i]);
      trail->scale *= !factor ? HUGE_VAL : std::abs(as_op(var, kMul) ? *factor : 1 / *factor);
    }
    found = trail;
  }
  return found;
}

bool reduces_keys(const Var& var) {
  return kReduce.of(var).axes == Axes{std::ssize(var->tensor().shape) - 1};
}

class Finder {
 public:
  explicit Finder(const ir::Block& block) : block_(block), data_(find_data(block)) {
    for (const Var& var : block.bindings) places_.emplace(var, places_.size());
  }

  std::optional<MaskedAttention> at(const Var& result) {
    if (!as_op(result, kMatmul) || result->tensor().shape.size() < 3) return std::nullopt;
    const auto softmax = as_softmax(operand(result, 0));
    if (!softmax || !reduces_keys(softmax->max) || !reduces_keys(softmax->total))
      return std::nullopt;
    const auto trail = find_scores(softmax->input);
    if (!trail || !places_.contains(trail->scores) ||
        trail->scores->tensor().shape.size() != result->tensor().shape.size()) {
      return std::nullopt;
    }
    MaskedAttention found{trail->scores, softmax->input, result, {}, 0};
    std::unordered_set<Var> seen;
    collect(operand(result, 0), found, seen);
    if (found.interior.size() > kMostInterior || !has_mask(found)) return std::nullopt;
    if (!sizes_) sizes_.emplace(block_);
    const double penalty = kMargin * sizes_->of(trail->scores) * trail->scale;
    found.least_penalty =
        penalty < kEndlessPenalty ? std::max(penalty, kLeastPenalty) : kEndlessPenalty;
    return found;
  }

 private:
  /// Adds the values behind `var` that are computed from the scores.
  void collect(const Var& var, MaskedAttention& to, std::unordered_set<Var>& seen) const {
    const auto place = places_.find(var);
    if (place == places_.end() || place->second < places_.at(to.scores) ||
        !seen.insert(var).second || seen.size() > kMostInterior * kMostInterior) {
      return;
    }
    const std::vector<Var> inputs = operands(var->expr);
    for (const Var& input : inputs) collect(input, to, seen);
    if (var == to.scores || std::ranges::find_first_of(inputs, to.interior) != inputs.end())
      to.interior.push_back(var);
  }

  bool has_mask(const MaskedAttention& attention) const {
    const auto is_mask = [&](const Var& input) {
      return data_.contains(input) && std::ranges::count(attention.interior, input) == 0;
    };
    return std::ranges::any_of(attention.interior, [&](const Var& var) {
      return var != attention.scores && std::ranges::any_of(operands(var->expr), is_mask);
    });
  }

  const ir::Block& block_;
  std::unordered_set<Var> data_;
  std::unordered_map<Var, size_t> places_;
  std::optional<TypicalSizes> sizes_;
};

}  // namespace

bool is_attention(const Var& var) { return as_op(var, kMatmul) && as_softmax(operand(var, 0)); }

std::vector<MaskedAttention> find_masked_attentions(const ir::Block& block) {
  Finder finder(block);
  std::vector<MaskedAttention> all;
  for (const Var& var : block.bindings) {
    if (auto found = finder.at(var)) all.push_back(std::move(*found));
  }
  return all;
}

std::unordered_set<Var> find_data(const ir::Block& block) {
  std::unordered_set<Var> data;
  for (const Var& var : block.bindings) {
    for (const Var& used : free_vars(var)) {
      if (used->as<ir::Parameter>()) data.insert(used);
      if (data.contains(used)) data.insert(var);
    }
  }
  return data;
}

}  // namespace supple::passes
