// The first masked attention of tokens among themselves says how many sequences and positions there
// are. From its result, the tokens are followed forwards through the operators that keep them
// apart. Every other use must show which tokens it needs, by values that are known before any
// attention: a mask, or the positions that it picks.

#include "passes/rows/token_plan.h"

#include <algorithm>

#include "ir/facts.h"
#include "ir/traverse.h"

namespace supple::passes {
namespace {

using namespace ops;
using Reader = TokenPlan::Reader;

const Factor kNoBatch{-1, 1, 1};
/// Each round finds the masks before one more use that mixes tokens.
constexpr int kMostRounds = 8;
/// A longer slice likely takes padding too.
constexpr int64_t kMostPicked = 8;

class Planner {
 public:
  Planner(const ir::Module& module, const std::vector<MaskedAttention>& attentions,
          bool zeros_outputs)
      : module_(module),
        block_(module.functions.at("main").body),
        attentions_(attentions),
        zeros_outputs_(zeros_outputs),
        data_(find_data(block_)) {
    order_bindings();
  }

  std::variant<TokenPlan, std::string> plan() {
    const auto is_among_tokens = [&](const MaskedAttention& each) {
      return same(queries_of(each), keys_of(each));
    };
    const auto first = std::ranges::find_if(attentions_, is_among_tokens);
    if (first == attentions_.end())
      return "its attention has keys other than its queries, such as a cache";
    plan_.positions = facts_.simplify(keys_of(*first));
    std::string obstacle;
    for (const Dim& sequences : possible_batches(first->result->tensor().shape)) {
      plan_.sequences = sequences;
      gates_.clear();
      for (int round = 0; round < kMostRounds; ++round) {
        const size_t known = gates_.size();
        obstacle = follow_tokens();
        if (obstacle.empty()) return std::move(plan_);
        if (gates_.size() == known) break;
      }
    }
    return obstacle;
  }

 private:
  static const Dim& queries_of(const MaskedAttention& each) {
    return each.result->tensor().shape.end()[-2];
  }
  static const Dim& keys_of(const MaskedAttention& each) {
    return operand(each.result, 1)->tensor().shape.end()[-2];
  }
  bool same(const Dim& a, const Dim& b) const { return facts_.simplify(a) == facts_.simplify(b); }

  /// Nothing moves ahead of a late binding that has an effect or binds a symbol.
  void order_bindings() {
    for (const MaskedAttention& attention : attentions_) late_.insert(attention.scores);
    bool is_barred = false;
    for (const Var& var : block_.bindings) {
      const auto is_late = [&](const Var& used) { return late_.contains(used); };
      if (is_barred || var == block_.result || std::ranges::any_of(free_vars(var), is_late))
        late_.insert(var);
      (is_late(var) ? plan_.late : plan_.early).push_back(var);
      if (is_barred) barred_.insert(var);
      const auto* apply = var->as<ir::Apply>();
      const bool is_plain =
          apply ? apply->op->is_pure : var->as<ir::Tuple>() || var->as<ir::Field>();
      is_barred = is_barred || (is_late(var) && !is_plain);
      if (const auto* require = var->as<ir::Require>(); require && !is_late(var))
        facts_.assume(require->check.condition);
    }
  }

  /// An attention of rank 3 may have its heads in the axis of the batch.
  Shape possible_batches(const Shape& shape) const {
    const Dim& all = shape[0];
    Shape found;
    if (shape.size() == 3) {
      const auto factors = parts_of(all, shape::Kind::Product);
      if (factors.size() > 1 && factors[0].constant()) found.push_back(product(factors.subspan(1)));
      for (const Var& input : module_.functions.at("main").parameters) {
        const auto* type = input->type.as<ir::TensorType>();
        for (const Dim& dim : type&& all.constant() ? type->shape : Shape{}) {
          if (dim.constant() > 0 && exact_quotient(all, dim) && std::ranges::count(found, dim) == 0)
            found.push_back(dim);
        }
      }
    }
    return joined(found, {all});
  }

  bool fits(const TokenAxes& axes) const {
    return same(axes.sequence.extent, plan_.sequences) &&
           same(axes.position.extent, plan_.positions);
  }

  /// `given` in terms of the tokens, if they are its keys.
  std::optional<TokenPlan::Attention> over_tokens(const MaskedAttention& given) const {
    const Shape& shape = given.result->tensor().shape;
    const int64_t last = std::ssize(shape) - 1;
    Factor sequence = kNoBatch;
    if (same(shape[0], plan_.sequences)) {
      if (shape[0] != Dim(1)) sequence = whole_axis(shape, 0);
    } else if (const auto heads =
                   last == 2 ? exact_quotient(shape[0], plan_.sequences) : std::nullopt) {
      if (!heads->constant()) return std::nullopt;
      if (plan_.sequences != Dim(1)) sequence = {0, *heads, plan_.sequences};
    } else {
      return std::nullopt;
    }
    // Each operand may still broadcast along the batch.
    bool is_known = true;
    const auto in_operand = [&](const Var& x, int64_t from_end) {
      const Shape& own = x->tensor().shape;
      is_known = is_known && own.size() == shape.size() &&
                 (sequence.inner == Dim(1) || own[0] == shape[0]);
      const bool has_batch = is_known && sequence.axis == 0 && own[0] != Dim(1);
      const Factor batch = sequence.inner == Dim(1) ? whole_axis(own, 0) : sequence;
      return TokenAxes{has_batch ? batch : kNoBatch, whole_axis(own, std::ssize(own) - from_end)};
    };
    TokenPlan::Attention made{given,
                              same(queries_of(given), plan_.positions),
                              in_operand(operand(given.scores, 0), 2),
                              in_operand(operand(given.scores, 1), 1),
                              in_operand(operand(given.result, 1), 2),
                              sequence};
    const bool has_token_keys =
        same(made.keys.position.extent, plan_.positions) && same(keys_of(given), plan_.positions);
    const bool has_own_queries = same(made.queries.position.extent, queries_of(given));
    return is_known && has_token_keys && has_own_queries ? std::optional(made) : std::nullopt;
  }

  /// Gives the obstacle, if there is one.
  std::string follow_tokens() {
    plan_.tokens.clear();
    plan_.attentions.clear();
    plan_.readers.clear();
    std::unordered_map<Var, size_t> owners;  // Of each value in an attention.
    for (const MaskedAttention& given : attentions_) {
      const auto attention = over_tokens(given);
      if (!attention) continue;
      for (const Var& var : joined(given.interior, {given.result}))
        owners.emplace(var, plan_.attentions.size());
      plan_.attentions.push_back(*attention);
    }
    if (plan_.attentions.empty()) return "the batch of its attention is not one of sequences";

    for (const Var& var : plan_.late) {
      const auto owner = owners.find(var);
      for (const Var& used : free_vars(var)) {
        const auto of = owners.find(used);
        if (of == owners.end() || used == plan_.attentions[of->second].result) continue;
        if (owner == owners.end() || owner->second != of->second)
          return str("the scores or weights of ", origin_of(used),
                     " are used outside their attention");
      }
      std::string obstacle = owner != owners.end()
                                 ? follow_attention(var, plan_.attentions[owner->second])
                                 : follow(var);
      if (!obstacle.empty()) return obstacle;
    }
    return "";
  }

  bool lies_at(const Var& var, const TokenAxes& axes) const {
    const auto found = plan_.tokens.find(var);
    return found == plan_.tokens.end() || found->second == axes;
  }

  std::string follow_attention(const Var& var, const TokenPlan::Attention& attention) {
    bool is_fine = true;
    if (var == attention.scores) {
      const Var& queries = operand(var, 0);
      is_fine = lies_at(operand(var, 1), attention.keys) &&
                (attention.has_token_queries ? lies_at(queries, attention.queries)
                                             : !plan_.tokens.contains(queries));
    } else if (var == attention.result) {
      const Shape& shape = var->tensor().shape;
      is_fine = lies_at(operand(var, 1), attention.values);
      if (attention.has_token_queries)
        plan_.tokens[var] = {attention.sequence, whole_axis(shape, std::ssize(shape) - 2)};
    } else {
      const auto is_known_early = [&](const Var& used) {
        return !late_.contains(used) || std::ranges::count(attention.interior, used) > 0;
      };
      if (barred_.contains(var) || !std::ranges::all_of(free_vars(var), is_known_early))
        return str("the mask at ", origin_of(var), " is known only after an earlier attention");
    }
    return is_fine ? "" : mixes(var);
  }

  static std::string mixes(const Var& var) {
    return str(origin_of(var), " reads padded tokens too");
  }

  std::string follow(const Var& var) {
    std::vector<Var> used = free_vars(var);
    std::erase_if(used, [&](const Var& each) { return !plan_.tokens.contains(each); });
    if (used.empty()) return "";
    if (var == block_.result && var->as<ir::Tuple>()) {
      if (zeros_outputs_) return "";
      const std::vector<Var> fields = operands(var->expr);
      const auto output = std::ranges::find(fields, used[0]) - fields.begin();
      find_gates(used[0]);
      return str("output '", module_.outputs[output].name,
                 "' has a row for each padded token; skip_padding makes those zeros");
    }
    if (const auto axes = gates_.contains(var) ? std::nullopt : tokens_in(var, used[0])) {
      plan_.tokens.emplace(var, *axes);
      return "";
    }
    if (const auto reader = as_reader(var)) {
      plan_.readers.emplace_back(var, *reader);
      return "";
    }
    std::ranges::for_each(used, [&](const Var& each) { find_gates(each); });
    return mixes(var);
  }

  /// Where the tokens of its operand `source` lie in `var`, if that keeps them apart.
  std::optional<TokenAxes> tokens_in(const Var& var, const Var& source) const {
    if (!var->as<ir::Apply>() || !is_known_tensor(var->type)) return std::nullopt;
    const Shape& shape = var->tensor().shape;
    const std::vector<Var> inputs = operands(var->expr);
    const size_t i = std::ranges::find(inputs, source) - inputs.begin();
    const auto ahead = [&](const Factor& factor) -> std::optional<Factor> {
      if (factor.axis < 0) return factor;
      if (as_op(var, kReshape)) return reshaped(factor, source->tensor().shape, shape);
      const bool is_whole = factor == whole_axis(source->tensor().shape, factor.axis);
      for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
        Factor tried =
            is_whole ? whole_axis(shape, axis) : Factor{axis, factor.inner, factor.extent};
        if (const auto behind = factors_behind(var, tried); behind && (*behind)[i] == factor)
          return tried;
      }
      return std::nullopt;
    };
    const auto sequence = ahead(plan_.tokens.at(source).sequence);
    const auto position = ahead(plan_.tokens.at(source).position);
    if (!sequence || !position) return std::nullopt;
    const TokenAxes axes{*sequence, *position};
    const auto behind = fits(axes) ? tokens_behind(var, axes) : std::nullopt;
    for (size_t j = 0; behind && j < inputs.size(); ++j) {
      if (!lies_at(inputs[j], (*behind)[j])) return std::nullopt;
    }
    return behind ? std::optional(axes) : std::nullopt;
  }

  bool is_mask(const Var& var) const { return data_.contains(var) && !late_.contains(var); }

  /// The operand of `var` that a mask lets through, if `var` does that.
  std::optional<size_t> gated_operand(const Var& var) const {
    if (!is_any_of(var, {kMul, kWhere})) return std::nullopt;
    const std::vector<Var> x = operands(var->expr);
    const auto is_token = [&](const Var& each) { return plan_.tokens.contains(each); };
    const size_t i = std::ranges::find_if(x, is_token) - x.begin();
    if (std::ranges::count_if(x, is_token) != 1 || (as_op(var, kWhere) && i == 0))
      return std::nullopt;
    const Shape& shape = x[i]->tensor().shape;
    const bool is_whole =
        std::ranges::equal(shape, var->tensor().shape, std::bind_front(&Planner::same, this));
    return is_whole && is_mask(x[as_op(var, kMul) ? 1 - i : 0]) ? std::optional(i) : std::nullopt;
  }

  /// Notes the masks that `var` has passed since the last product.
  void find_gates(const Var& var) {
    std::unordered_set<Var> seen;
    for (std::vector<Var> pending{var}; !pending.empty();) {
      const Var next = pending.back();
      pending.pop_back();
      if (!plan_.tokens.contains(next) || as_op(next, kMatmul) || !seen.insert(next).second)
        continue;
      if (gated_operand(next)) {
        gates_.insert(next);
      } else {
        std::ranges::copy(operands(next->expr), std::back_inserter(pending));
      }
    }
  }

  std::optional<Reader> as_reader(const Var& var) const {
    if (barred_.contains(var) || !var->as<ir::Apply>()) return std::nullopt;
    if (const auto i = gated_operand(var)) return Reader{Reader::Kind::Gates, *i};
    const std::vector<Var> x = operands(var->expr);
    if (as_op(var, kMatmul) && is_mask(x[0])) {
      const Shape& shape = x[1]->tensor().shape;
      const bool has_own_batch =
          std::ranges::equal(leading(shape, 2), leading(var->tensor().shape, 2),
                             std::bind_front(&Planner::same, this));
      const bool sums_tokens =
          plan_.tokens.at(x[1]).position == whole_axis(shape, std::ssize(shape) - 2);
      return has_own_batch && sums_tokens ? std::optional(Reader{Reader::Kind::Weighs, 1})
                                          : std::nullopt;
    }
    const auto is_late = [&](const Var& each) { return late_.contains(each); };
    if (!is_any_of(var, {kSlice, kGather}) || std::ranges::any_of(std::span(x).subspan(1), is_late))
      return std::nullopt;
    if (as_op(var, kSlice)) {
      const auto count = var->tensor().shape[plan_.tokens.at(x[0]).position.axis].constant();
      if (!count || *count > kMostPicked) return std::nullopt;
    }
    return Reader{Reader::Kind::Picks, 0};
  }

  const ir::Module& module_;
  const ir::Block& block_;
  const std::vector<MaskedAttention>& attentions_;
  bool zeros_outputs_;
  std::unordered_set<Var> data_, late_;
  std::unordered_set<Var> barred_;  ///< They may use symbols that are bound late.
  std::unordered_set<Var> gates_;   ///< They keep tokens apart, but are taken for readers.
  ir::Facts facts_;
  TokenPlan plan_;
};

}  // namespace

std::optional<std::vector<TokenAxes>> tokens_behind(const Var& var, const TokenAxes& axes) {
  const auto sequences = factors_behind(var, axes.sequence);
  const auto positions = factors_behind(var, axes.position);
  if (!sequences || !positions) return std::nullopt;
  const bool is_whole = axes.position == whole_axis(var->tensor().shape, axes.position.axis);
  std::vector<TokenAxes> found;
  for (size_t i = 0; i < sequences->size(); ++i) {
    const TokenAxes& own = found.emplace_back(
        TokenAxes{(*sequences)[i].extent == Dim(1) ? kNoBatch : (*sequences)[i], (*positions)[i]});
    // What differs only between the sequences needs an axis on which to be repeated for each token.
    const bool has_place = own.position.extent != Dim(1) || (own.position.axis >= 0 && is_whole);
    if (own.sequence.axis >= 0 && !has_place) return std::nullopt;
  }
  return found;
}

std::variant<TokenPlan, std::string> plan_tokens(const ir::Module& module,
                                                 const std::vector<MaskedAttention>& attentions,
                                                 bool zeros_outputs) {
  return Planner(module, attentions, zeros_outputs).plan();
}

}  // namespace supple::passes
