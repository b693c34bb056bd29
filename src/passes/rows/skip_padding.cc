// Padded tokens are not computed.
//
// token_plan.cc finds the values that have a row for each token, and needed_tokens.cc which of
// those rows a run needs. Here these values are built again for the kept tokens alone, as a batch
// of one sequence whose length the run learns. So is all that they are made from, back to the token
// ids.
//
// An attention takes its operands apart into sequences again. It keeps its own mask, read at each
// token's original position, and hides what follows a sequence's end by comparing positions, which
// a schedule turns into the limits of its loops.

#include "passes/rows/skip_padding.h"

#include <algorithm>
#include <limits>

#include "ir/copy.h"
#include "ir/limits.h"
#include "ir/traverse.h"
#include "passes/hints/hints.h"
#include "passes/rows/kept_tokens.h"
#include "passes/rows/needed_tokens.h"
#include "passes/rows/usual_sizes.h"

namespace supple::passes {
namespace {

using namespace ops;

/// How far back from the first attention the padded tokens are left out.
constexpr int kMostDepth = 400;
/// How many operators before an attention its kernel may apply itself.
constexpr int kMostAligned = 8;

class Packer {
 public:
  Packer(ir::Builder& builder, const TokenPlan& plan)
      : builder_(builder),
        plan_(plan),
        needed_(find_needed_tokens(builder, plan)),
        kept_(needed_.kept) {
    for (const TokenPlan::Attention& attention : plan.attentions) {
      interior_.insert(attention.interior.begin(), attention.interior.end());
      attentions_.emplace(attention.result, &attention);
    }
  }

  Var finish(const Var& result) {
    for (const Var& var : plan_.late) {
      if (interior_.contains(var)) continue;
      builder_.origins = var->origins;
      if (const auto attention = attentions_.find(var); attention != attentions_.end()) {
        attend(*attention->second);
      } else if (const auto axes = plan_.tokens.find(var); axes != plan_.tokens.end()) {
        packed(var, axes->second);
      } else {
        keep(var, var == result ? needed_.real : needed_.kept);
      }
    }
    return copier_.lookup(result);
  }

 private:
  Tensor padded(const Var& var) const { return {builder_, copier_.lookup(var)}; }

  /// Builds a binding that has no tokens. Of those in its operands, it gets the ones `shown`.
  void keep(const Var& var, const Tensor& shown) {
    for (const Var& used : free_vars(var)) {
      const auto axes = plan_.tokens.find(used);
      if (axes == plan_.tokens.end()) continue;
      const Split split = axes->second.split(used->tensor().shape);
      copier_.values[used.get()] = kept_.pad(packed(used, axes->second), split, shown).var();
    }
    const Var copy = copier_.copy(var);
    builder_.precedent = copy;
    copier_.values[var.get()] = builder_.bind(copy->type, copy->expr);
    if (const auto* require = var->as<ir::Require>()) builder_.assume(require->check.condition);
  }

  static bool has_none(const TokenAxes& axes) {
    return axes.sequence.axis < 0 && axes.position.extent == Dim(1);
  }

  Tensor packed(const Var& var, const TokenAxes& axes, int depth = 0) {
    if (has_none(axes)) return padded(var);
    for (const auto& [known, made] : packed_[var]) {
      if (known == axes) return made;
    }
    const Split split = axes.split(var->tensor().shape);
    const bool is_followed = plan_.tokens.contains(var) ||
                             (depth < kMostDepth && axes.position.extent != Dim(1) &&
                              !copier_.values.contains(var.get()) && !constants_.contains(var));
    const auto behind = is_followed ? tokens_behind(var, axes) : std::nullopt;
    std::vector<Tensor> inputs;
    for (size_t i = 0; behind && i < behind->size(); ++i)
      inputs.push_back(packed(operand(var, i), (*behind)[i], depth + 1));
    const Tensor made = behind
                            ? rebuilt(builder_, var, inputs, split.merged(kept_.packed_extents()))
                            : kept_.pack(padded(var), split);
    packed_[var].emplace_back(axes, made);
    return made;
  }

  /// The operators that only split heads or scale come after the tokens have moved, so that whole
  /// rows move.
  Tensor aligned(const Var& var, const TokenAxes& axes, int steps = kMostAligned) {
    const Split split = axes.split(var->tensor().shape);
    const bool is_light = is_any_of(var, {kTranspose, kReshape, kSlice, kBroadcast}) ||
                          (is_any_of(var, {kMul, kDiv}) && scalar_value(operand(var, 1)));
    const auto behind = is_light && steps > 0 ? tokens_behind(var, axes) : std::nullopt;
    const auto has_same_extents = [&](const TokenAxes& own) {
      return own.sequence.extent == axes.sequence.extent &&
             own.position.extent == axes.position.extent;
    };
    const bool is_reader = !plan_.tokens.contains(var) && copier_.values.contains(var.get());
    if (!behind || !has_same_extents(behind->front()) || is_reader)
      return kept_.align(packed(var, axes), split);
    std::vector<Tensor> inputs{aligned(operand(var, 0), behind->front(), steps - 1)};
    if (behind->size() > 1) inputs.emplace_back(builder_, operand(var, 1));
    return rebuilt(builder_, var, inputs, split.merged(kept_.aligned_extents()));
  }

  /// An operand of an attention, with the batch in every sequence.
  Tensor operand_of(const TokenPlan::Attention& attention, const Var& var, const TokenAxes& axes) {
    if (axes.sequence.axis >= 0 || attention.sequence.axis < 0) return aligned(var, axes);
    const TokenAxes repeated{whole_axis(var->tensor().shape, 0), axes.position};
    const Split split = repeated.split(var->tensor().shape);
    return kept_.align(kept_.pack(padded(var), split), split);
  }

  /// `grid`, which has an entry for each sequence and perhaps each token, to broadcast against the
  /// scores with its tokens along `axis`.
  static Tensor beside_scores(const TokenPlan::Attention& attention, const Tensor& grid,
                              int64_t axis) {
    const Factor& sequence = attention.sequence;
    Tensor all = grid;
    if (const int64_t heads = sequence.inner.constant().value_or(1); heads > 1)
      all = repeat(grid, 0, heads, grid.dim(0) * heads);
    Shape shape(attention.result->tensor().shape.size(), 1);
    shape[0] = all.dim(0);
    shape[axis] = all.dim(1);
    return reshape(all, shape);
  }

  /// `var`, which broadcasts to the scores, for the aligned tokens.
  Tensor aligned_mask(const TokenPlan::Attention& attention, const Var& var,
                      int steps = kMostAligned) {
    const Shape& result = attention.result->tensor().shape;
    const int64_t rank = std::ssize(result);
    Shape shape = joined(Shape(rank - var->tensor().shape.size(), 1), var->tensor().shape);
    Axes moved;
    if (attention.has_token_queries && shape[rank - 2] != Dim(1)) moved.push_back(rank - 2);
    if (shape.back() != Dim(1)) moved.push_back(rank - 1);
    if (moved.empty()) return {builder_, var};
    if (steps > 0 && var->as<ir::Apply>() && op_of(var).fusion == Fusion::Elementwise) {
      std::vector<Tensor> inputs;
      for (const Var& input : operands(var->expr))
        inputs.push_back(aligned_mask(attention, input, steps - 1));
      return as_op(var, kBroadcast) ? inputs[0] : rebuilt(builder_, var, inputs, {});
    }
    if (attention.sequence.axis == 0) shape[0] = result[0];
    for (const int64_t axis : moved) shape[axis] = plan_.positions;
    const Tensor whole = broadcast_to(Tensor(builder_, var), shape);
    std::vector<Subscript> subscripts;
    for (int64_t axis = 0; axis < rank; ++axis) subscripts.emplace_back(axis);
    for (const int64_t axis : moved) {
      subscripts[axis] = beside_scores(attention, kept_.positions(), axis);
      shape[axis] = kept_.aligned_extents()[1];
    }
    return gather(whole, subscripts, shape);
  }

  Tensor within_sequences(const TokenPlan::Attention& attention, const Tensor& scores) const {
    const int64_t last = scores.rank() - 1;
    const Tensor counts = beside_scores(attention, kept_.counts(), last);
    const auto is_within = [&](int64_t axis) {
      return iota(builder_, scores.dim(axis), axis, last + 1) < counts;
    };
    const Tensor hidden = like(scores, -std::numeric_limits<double>::infinity());
    const Tensor seen = where(is_within(last), scores, hidden);
    return attention.has_token_queries ? where(is_within(last - 1), seen, hidden) : seen;
  }

  void attend(const TokenPlan::Attention& attention) {
    const Var& queries = operand(attention.scores, 0);
    std::unordered_map<Var, Tensor> made;
    for (const Var& var : attention.interior) {
      std::vector<Tensor> inputs;
      if (var == attention.scores) {
        inputs = {attention.has_token_queries ? operand_of(attention, queries, attention.queries)
                                              : padded(queries),
                  operand_of(attention, operand(var, 1), attention.keys)};
      }
      for (size_t i = inputs.size(); i < operands(var->expr).size(); ++i) {
        const Var& input = operand(var, i);
        inputs.push_back(made.contains(input) ? made.at(input) : aligned_mask(attention, input));
      }
      const Tensor value = rebuilt(builder_, var, inputs, {});
      made.emplace(var, var == attention.masked ? within_sequences(attention, value) : value);
    }
    const Var& var = attention.result;
    const Tensor result = rebuilt(
        builder_, var,
        {made.at(operand(var, 0)), operand_of(attention, operand(var, 1), attention.values)}, {});
    if (const auto axes = plan_.tokens.find(var); axes != plan_.tokens.end()) {
      packed_[var].emplace_back(
          axes->second, kept_.pack_aligned(result, axes->second.split(var->tensor().shape)));
    } else {
      copier_.values[var.get()] = result.var();
    }
  }

  ir::Builder& builder_;
  const TokenPlan& plan_;
  NeededTokens needed_;
  KeptTokens kept_;
  std::unordered_set<Var> interior_;
  std::unordered_map<Var, const TokenPlan::Attention*> attentions_;
  std::unordered_map<Var, std::vector<std::pair<TokenAxes, Tensor>>> packed_;
  ir::Copier copier_{.replaces = true};
  Constants constants_;
};

/// `module` without padding, or the obstacle.
std::variant<ir::Module, std::string> without_padding(const ir::Module& module,
                                                      Skipping skipping) try {
  const ir::Block& body = module.functions.at("main").body;
  const std::vector<MaskedAttention> attentions = find_masked_attentions(body);
  if (attentions.empty()) return "no attention takes an input as a plain mask of its scores";
  if (skipping == Skipping::Never) return "without optimization, that needs skip_padding";
  const auto found = plan_tokens(module, attentions, skipping == Skipping::Always);
  const auto* plan = std::get_if<TokenPlan>(&found);
  if (!plan) return std::get<std::string>(found);

  ir::Module result = module;
  ir::Builder builder(result);
  result.functions.at("main").body = builder.block([&] {
    for (const Var& var : plan->early) {
      builder.origins = var->origins;
      builder.precedent = var;
      CHECK(builder.bind(var->type, var->expr) == var) << "a binding has changed by moving";
      if (const auto* require = var->as<ir::Require>()) builder.assume(require->check.condition);
    }
    builder.origins = plan->attentions.front().masked->origins;
    return Packer(builder, *plan).finish(body.result);
  });
  return result;
} catch (const shape::Overflow&) {
  return "its sizes are too large";
} catch (const ir::RankOverLimit&) {
  return "its tensors have too many axes";
}

/// Whether some function calls `main`, or has a name that a version of it would take.
bool has_other_entries(const ir::Module& module) {
  bool found =
      module.functions.contains(kGeneralFunction) || module.functions.contains(kUsualFunction);
  for (const auto& [name, function] : module.functions) {
    for_each_binding(function.body, [&](const Var& var) {
      const auto* call = var->as<ir::Call>();
      const auto* closure = var->as<ir::Closure>();
      found =
          found || (call && call->function == "main") || (closure && closure->function == "main");
    });
  }
  return found;
}

}  // namespace

ir::Module skip_padding(const ir::Module& module, Skipping skipping, bool may_copy,
                        PaddingVerdict* verdict) {
  verdict->has_attention =
      std::ranges::any_of(module.functions.at("main").body.bindings, is_attention);
  if (!verdict->has_attention) return module;
  auto made = without_padding(module, skipping);
  if (const auto* skipped = std::get_if<ir::Module>(&made)) return *skipped;
  const UsualSizes usual(module);
  if (may_copy && skipping != Skipping::Never && usual.says_more() && !has_other_entries(module)) {
    made = without_padding(usual.narrowed(), skipping);
    verdict->has_copy = std::holds_alternative<ir::Module>(made);
    if (verdict->has_copy) return usual.with(std::get<ir::Module>(made));
  }
  verdict->obstacle = std::get<std::string>(made);
  return module;
}

}  // namespace supple::passes
