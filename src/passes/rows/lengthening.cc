// Follows the positions of the tokens through a function, and shows of each value that its elements
// at the old positions stay as they are when the sequences get longer.
//
// So it is where an operator reads tokens only at its own position or at the first, and never looks
// at the length. That is read off its formula. It may also combine all positions, if the new ones
// count for nothing: terms that the mask makes 0, or keys that it hides in an attention.

#include "passes/rows/lengthening.h"

#include <algorithm>
#include <cmath>

#include "ir/traverse.h"
#include "ops/independence.h"
#include "passes/rows/attentions.h"
#include "passes/rows/factors.h"
#include "passes/rows/probe.h"
#include "passes/softmax.h"

namespace supple::passes {
namespace {

using namespace ops;
using Factors = std::vector<Factor>;

/// How many times larger a penalty must be than the other terms of a mask.
constexpr double kMargin = 1000;

class Lengthener {
 public:
  Lengthener(const ir::Function& main, const Dim& length, const PaddingMask& mask)
      : main_(main), length_(length), mask_(mask), sizes_(main.body), data_(find_data(main.body)) {}

  std::optional<std::string> run() {
    for (const Var& input : main_.parameters) {
      if (input->type.as<ir::TensorType>()) positions_[input] = whole_axes(input);
    }
    for (const MaskedAttention& attention : find_masked_attentions(main_.body)) {
      if (!hides_new_keys(attention)) continue;
      const std::optional<ir::Softmax> softmax = as_softmax(operand(attention.result, 0));
      if (softmax) over_keys_.insert({softmax->max, softmax->total, attention.result});
      is_skipped_[attention.result] = true;
    }
    for (const Var& var : main_.body.bindings) {
      if (var->as<ir::Require>() || (var == main_.body.result && var->as<ir::Tuple>())) continue;
      const auto found = follow(var);
      if (!found || !accounts_for(var->tensor().shape, *found)) return origin_of(var);
      positions_[var] = *found;
      note_skipping(var);
    }
    for (const Var& output : operands(main_.body.result->expr)) {
      const auto is_merged = [&](const Factor& factor) { return !is_whole(output, factor); };
      if (std::ranges::any_of(positions_[output], is_merged)) return origin_of(output);
    }
    return std::nullopt;
  }

 private:
  bool varies(const Dim& dim) const { return depends_on(dim, length_); }
  bool is_whole(const Var& var, const Factor& factor) const {
    return var->tensor().shape[factor.axis] == length_;
  }

  Factors whole_axes(const Var& var) const {
    const Shape& shape = var->tensor().shape;
    Factors found;
    for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
      if (shape[axis] == length_) found.push_back(whole_axis(shape, axis));
    }
    return found;
  }

  /// Whether the length enters `shape` only through `factors`.
  bool accounts_for(Shape shape, const Factors& factors) const {
    for (const Factor& factor : factors) {
      const auto rest = exact_quotient(shape[factor.axis], length_);
      if (!rest) return false;
      shape[factor.axis] = *rest;
    }
    return std::ranges::none_of(shape, [&](const Dim& dim) { return varies(dim); });
  }

  /// The tokens that an attention gives stay packed until a mask or a gather takes some of them.
  void note_skipping(const Var& var) {
    bool is_late = false;
    bool stays_packed = true;
    for (const Var& input : operands(var->expr)) {
      const auto found = is_skipped_.find(input);
      const bool is_early = found == is_skipped_.end();
      is_late = is_late || !is_early;
      stays_packed = stays_packed &&
                     (is_early ? !data_.contains(input) || !is_any_of(var, {kMul, kWhere, kMatmul})
                               : found->second);
    }
    if (is_late) is_skipped_.emplace(var, stays_packed && !positions_[var].empty());
  }

  /// A padded token that is computed may well be NaN, which a factor of 0 does not remove.
  bool is_finite(Var var) const {
    while (is_any_of(var, {kReshape, kTranspose, kSlice, kBroadcast, kCast}) &&
           is_float(var->tensor().dtype)) {
      var = operand(var, 0);
    }
    const auto found = is_skipped_.find(var);
    return !is_float(var->tensor().dtype) || var == main_.parameters[mask_.input] ||
           (found != is_skipped_.end() && found->second);
  }

  /// The elements of `var` at `position` along `axis`, with 0 for `scores`.
  std::optional<Probe::Estimate> estimate(const Var& var, int64_t axis, const Dim& position,
                                          const Var& scores = nullptr) {
    const Var& mask = main_.parameters[mask_.input];
    const auto given = [&](const Var& value, const Shape& at) -> std::optional<int64_t> {
      if (value == scores) return 0;
      if (value != mask) return std::nullopt;
      const Dim& token = at[positions_.at(mask).front().axis];
      if (token == added_) return mask_.hides;
      return token == Dim(0) ? std::optional(1 - mask_.hides) : std::nullopt;
    };
    Shape index = any_index(var->tensor().shape);
    index[axis] = position;
    const auto finite = [&](const Var& value) { return is_finite(value); };
    return Probe({given, finite, &sizes_}).estimate(var, index);
  }

  bool is_padded_with(const Var& var, int64_t axis, double value) {
    const auto found = estimate(var, axis, added_);
    return found && found->center == value && found->spread == 0;
  }

  /// A query that sees no key would give weight to all, so each must see the first.
  bool hides_new_keys(const MaskedAttention& attention) {
    const Shape& shape = attention.masked->tensor().shape;
    if (shape.back() != length_) return false;
    const int64_t keys = std::ssize(shape) - 1;
    const auto first = estimate(attention.masked, keys, 0, attention.scores);
    const auto added = estimate(attention.masked, keys, added_, attention.scores);
    if (!first || !added) return false;
    const double others = std::abs(first->center) + first->spread + added->spread;
    return std::isfinite(others) &&
           -added->center >= std::max(attention.least_penalty, kMargin * others);
  }

  /// Whether new positions add nothing to what `var` combines.
  bool ignores_new_terms(const Var& var) {
    if (over_keys_.contains(var)) return true;
    const auto rank = [&](size_t i) { return std::ssize(operand(var, i)->tensor().shape); };
    if (as_op(var, kMatmul)) {
      const Var& left = operand(var, 0);
      const Var& right = operand(var, 1);
      return (is_padded_with(left, rank(0) - 1, 0) && is_finite(right)) ||
             (is_padded_with(right, rank(1) - 2, 0) && is_finite(left));
    }
    const auto reduce = kReduce.match(var);
    if (!reduce) return false;
    const Var& terms = operand(var, 0);
    const Expr neutral = identity(reduce->by, compute_type(terms->tensor().dtype));
    const double value = std::visit([](auto x) { return static_cast<double>(x); },
                                    neutral.as<kernel::Const>()->value);
    return std::ranges::all_of(reduce->axes, [&](int64_t axis) {
      return !varies(terms->tensor().shape[axis]) || is_padded_with(terms, axis, value);
    });
  }

  /// Where the positions lie in `var`, if its elements stay.
  std::optional<Factors> follow(const Var& var) {
    if (!var->as<ir::Apply>() || !is_known_tensor(var->type)) return std::nullopt;
    if (as_op(var, kReshape)) {
      const Var& source = operand(var, 0);
      Factors found;
      for (const Factor& factor : positions_[source]) {
        const auto moved = reshaped(factor, source->tensor().shape, var->tensor().shape);
        if (!moved) return std::nullopt;
        found.push_back(*moved);
      }
      return found;
    }
    if (op_of(var).element) return follow_formula(var);
    // A running total looks only backwards.
    if (as_op(var, kCumulate)) return whole_axes(var);
    const auto has_positions = [&](const Var& each) { return !positions_[each].empty(); };
    const bool is_untouched =
        std::ranges::none_of(operands(var->expr), has_positions) &&
        std::ranges::none_of(used_dims(var->expr), [&](const Dim& dim) { return varies(dim); });
    return is_untouched ? std::optional(Factors{}) : std::nullopt;
  }

  std::optional<Factors> follow_formula(const Var& var) {
    const Shape& shape = var->tensor().shape;
    const Shape index = any_index(shape);
    bool stays = true;
    // An index along an axis in which positions are merged with something moves with the length.
    const auto ignores_length = [&](const Dim& dim) {
      stays &= !varies(dim);
      for (size_t axis = 0; axis < shape.size(); ++axis)
        stays &= shape[axis] == length_ || !varies(shape[axis]) || !depends_on(dim, index[axis]);
    };
    std::map<int64_t, Factors> merged;  // By the result's axis.
    Shape running;                      // Indices that should run over all positions.
    const auto reads_positions = [&](const Var& source, int64_t axis, const Dim& at) {
      const auto own = std::ranges::find(index, at) - index.begin();
      const bool is_own = own < std::ssize(index) && shape[own] == source->tensor().shape[axis];
      if (source->tensor().shape[axis] == length_) {
        if (!is_own && at != Dim(0)) running.push_back(at);
        return;
      }
      Factors factors;
      for (const Factor& factor : positions_[source]) {
        if (factor.axis == axis) factors.push_back({own, factor.inner, factor.extent});
      }
      stays &= is_own && merged.emplace(own, factors).first->second == factors;
    };

    Use use = use_of(var);
    use.read = [&](size_t i, const Shape& at) {
      const Var& source = operand(var, i);
      for (int64_t axis = 0; axis < std::ssize(at); ++axis) {
        if (varies(source->tensor().shape[axis])) {
          reads_positions(source, axis, at[axis]);
        } else {
          ignores_length(at[axis]);
        }
      }
      return load(kernel::make_buffer("", compute_type(source->tensor().dtype)), 0);
    };
    bool combines = false;
    kernel::visit(op_of(var).element(use, index), [&](const Expr& expr) {
      if (const auto* number = expr.as<kernel::Index>()) ignores_length(number->value);
      const auto* total = expr.as<kernel::Reduce>();
      if (!total) return;
      if (total->extent != length_) return ignores_length(total->extent);
      combines = true;
      std::erase(running, total->symbol);
    });
    if (!stays || !running.empty() || (combines && !ignores_new_terms(var))) return std::nullopt;
    Factors found = whole_axes(var);
    for (const auto& [axis, factors] : merged) found = joined(found, factors);
    return found;
  }

  const ir::Function& main_;
  Dim length_;
  Dim added_ = Dim::index("added", length_);  ///< Any of the new positions.
  PaddingMask mask_;
  TypicalSizes sizes_;
  std::unordered_set<Var> data_;
  /// For each value that follows an attention: whether its padded tokens are not computed.
  std::unordered_map<Var, bool> is_skipped_;
  std::unordered_map<Var, Factors> positions_;
  std::unordered_set<Var> over_keys_;  ///< The sums of attentions that hide the new keys.
};

}  // namespace

std::optional<std::string> find_effect_of_padding(const ir::Function& main, const Dim& length,
                                                  const PaddingMask& mask) {
  return Lengthener(main, length, mask).run();
}

}  // namespace supple::passes
