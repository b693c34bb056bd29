// Causal masks, windows and lengths that compare positions give their limits at once. Any other
// mask is read, a vector of keys at a time from each end, until it shows a key that some row sees.

#include "schedule/cpu/hidden_keys.h"

#include <algorithm>
#include <limits>

#include "kernel/free_symbols.h"
#include "schedule/cpu/vectors.h"

namespace supple::schedule::cpu {
namespace {

using kernel::BinaryOp;
using kernel::UnaryOp;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
/// A key whose score cannot exceed this is taken for hidden, until the row's peak is known.
constexpr double kLikelyHidden = -1000;

bool is_minus_infinity(const Expr& value) {
  const auto* number = value.as<kernel::Const>();
  return number && number->value == kernel::Scalar(-kInfinity);
}

bool uses(const Expr& value, const Dim& symbol) {
  return kernel::FreeSymbols().uses(value, symbol);
}

/// Sums and differences of such numbers do not wrap around.
Expr modest(const Expr& value) {
  constexpr int64_t kMost = int64_t{1} << 60;
  return binary(BinaryOp::Min, binary(BinaryOp::Max, value, kernel::index(-kMost)),
                kernel::index(kMost));
}

/// c, if `value` is `key` + c.
Expr offset_from(const Dim& key, const Expr& value) {
  if (const auto* index = value.as<kernel::Index>())
    return coefficient(index->value, key) == Dim(1) ? kernel::index(index->value - key) : Expr();
  const auto* sum = value.as<kernel::Binary>();
  if (!sum || (sum->op != BinaryOp::Add && sum->op != BinaryOp::Sub)) return {};
  const bool is_first = !uses(sum->b, key);
  if (!is_first && (sum->op == BinaryOp::Sub || uses(sum->a, key))) return {};
  const Expr inner = offset_from(key, is_first ? sum->a : sum->b);
  return inner ? binary(sum->op, inner, is_first ? sum->b : sum->a) : Expr();
}

}  // namespace

MaskedScore::MaskedScore(const Dim& key, const std::function<Expr(const Expr&)>& element)
    : key_(key),
      score_(kernel::read(
          std::make_shared<kernel::VariableNode>(kernel::VariableNode{"score", DType::F32}))),
      element_(element(score_)) {
  find_limits(element_);
  has_other_masks_ = uses(with(kernel::constant(DType::F32, 0), kernel::condition(1)), key) &&
                     is_monotone(element_);
}

void MaskedScore::find_limits(const Expr& value) {
  if (const auto* sum = value.as<kernel::Binary>(); sum && sum->op == BinaryOp::Add) {
    find_limits(sum->a);
    find_limits(sum->b);
  } else if (const auto* choice = value.as<kernel::Select>()) {
    const bool holds = is_minus_infinity(choice->no);
    if (!holds && !is_minus_infinity(choice->yes)) return;
    add_limits(choice->condition, holds);
    if (!choice->lazy) find_limits(holds ? choice->yes : choice->no);
  }
}

void MaskedScore::add_limits(const Expr& condition, bool holds) {
  if (has_score(condition) && !condition.as<kernel::Binary>()) return;
  if (!has_score(condition) && !uses(condition, key_)) {
    const Expr all = kernel::index(shape::kMaxExtent);
    ends_.push_back(
        blend(condition, holds ? all : kernel::index(0), holds ? kernel::index(0) : all));
    comparisons_.emplace_back(condition, holds);
    return;
  }
  if (const auto* negation = condition.as<kernel::Unary>()) return add_limits(negation->x, !holds);
  const auto* both = condition.as<kernel::Binary>();
  if (!both) return;
  if (both->op == (holds ? BinaryOp::And : BinaryOp::Or)) {
    add_limits(both->a, holds);
    add_limits(both->b, holds);
  }
  if ((both->op != BinaryOp::Lt && both->op != BinaryOp::Le) || both->a.type() != DType::I64 ||
      has_score(condition)) {
    return;
  }
  const bool is_left = !uses(both->b, key_);
  const Expr& other = is_left ? both->b : both->a;
  const Expr offset = uses(other, key_) ? Expr() : offset_from(key_, is_left ? both->a : both->b);
  if (!offset) return;
  // The comparison changes its value between the key before this one, and this one.
  const Expr edge =
      modest(other) - modest(offset) + (is_left == (both->op == BinaryOp::Le) ? 1 : 0);
  (is_left == holds ? ends_ : firsts_).push_back(edge);
  comparisons_.emplace_back(condition, holds);
}

bool MaskedScore::has_score(const Expr& value) const {
  bool found = false;
  kernel::visit(value, [&](const Expr& part) { found = found || part.get() == score_.get(); });
  return found;
}

/// Whether `value` only rises or only falls with the score.
bool MaskedScore::is_monotone(const Expr& value) const {
  if (value.get() == score_.get() || !has_score(value)) return true;
  if (const auto* unary = value.as<kernel::Unary>())
    return (unary->op == UnaryOp::Neg || unary->op == UnaryOp::Tanh) && is_monotone(unary->x);
  if (const auto* choice = value.as<kernel::Select>())
    return !has_score(choice->condition) && is_monotone(choice->yes) && is_monotone(choice->no);
  const auto* both = value.as<kernel::Binary>();
  if (!both || (has_score(both->a) && has_score(both->b))) return false;
  if (both->op == BinaryOp::Div) return has_score(both->a) && is_monotone(both->a);
  constexpr std::array kMonotone{BinaryOp::Add, BinaryOp::Sub, BinaryOp::Mul, BinaryOp::Min,
                                 BinaryOp::Max};
  return std::ranges::count(kMonotone, both->op) > 0 && is_monotone(both->a) &&
         is_monotone(both->b);
}

Expr MaskedScore::with(const Expr& score, const Expr& is_within) const {
  kernel::NodeSubstitution nodes{{score_.get(), score}};
  for (const auto& [comparison, holds] : comparisons_) {
    if (is_within)
      nodes.emplace(comparison.get(), holds ? is_within : unary(UnaryOp::Not, is_within));
  }
  return substitute(element_, {}, nodes);
}

Expr MaskedScore::at_most(const Expr& size) const {
  return binary(BinaryOp::Max, with(size), with(unary(UnaryOp::Neg, size)));
}

std::pair<Expr, Expr> limits_of(const MaskedScore& row, const Dim& keys) {
  Expr first = kernel::index(0);
  Expr end = kernel::index(keys);
  for (const Expr& limit : row.firsts()) first = binary(BinaryOp::Max, first, limit);
  for (const Expr& limit : row.ends()) end = binary(BinaryOp::Min, end, limit);
  first = binary(BinaryOp::Min, first, kernel::index(keys));
  return {first, binary(BinaryOp::Max, first, end)};
}

SeenKeys find_seen_keys(Builder& builder, const Span& keys, int width, const ForEachRow& rows,
                        const Dim& searches, const Expr& size) {
  const Dim all = keys.begin + keys.count;
  const Dim key = Dim::index("key", all);
  const Expr nothing = kernel::constant(DType::F32, -kInfinity);
  const kernel::Variable first = builder.declare("first", kernel::index(all));
  const kernel::Variable end = builder.declare("end", kernel::index(0));
  const kernel::Variable hidden = builder.declare("hidden", nothing);
  rows(key, [&](const MaskedScore& row) {
    const auto [own_first, own_end] = limits_of(row, all);
    builder.when(binary(BinaryOp::Lt, own_first, own_end), [&] {
      builder.assign(first, binary(BinaryOp::Min, read(first), own_first));
      builder.assign(end, binary(BinaryOp::Max, read(end), own_end));
    });
  });
  const auto named = [&](const char* name, const Expr& value) {
    return builder.let(name, value, {0, shape::kMaxExtent});
  };

  // In vectors, from here on.
  const Dim low = let_size(builder, "low", max(named("first", read(first)), keys.begin) / width);
  const Dim limit = named("limit", read(end));
  const Dim count = let_size(builder, "vectors", max(ceil_div(limit, width) - low, 0));
  const std::array trimmed{builder.declare("leading", kernel::index(0)),
                           builder.declare("trailing", kernel::index(0))};
  builder.loop("side", 2 * searches, [&](const Dim& side) {
    const kernel::Variable run = builder.declare("run", kernel::index(0));
    builder.loop("vector", count - named("gone", read(trimmed[0])), [&](const Dim& step) {
      builder.when(binary(BinaryOp::Eq, read(run), kernel::index(step)), [&] {
        const Dim start =
            let_size(builder, "start", low + select(eq(side, 0), step, count - 1 - step)) * width;
        const kernel::Variable peak = builder.declare("peak", nothing, width);
        rows(key, [&](const MaskedScore& row) {
          const Expr most = hoist_invariants(builder, row.at_most(size), {key});
          builder.lanes(width, min(limit - start, width), [&](const Dim& lane) {
            builder.assign(
                peak, binary(BinaryOp::Max, read(peak), substitute(most, {{key, start + lane}})));
          });
        });
        const Expr most = read(builder.declare("most", across_lanes(BinaryOp::Max, peak)));
        builder.when(binary(BinaryOp::Le, most, kernel::constant(DType::F32, kLikelyHidden)), [&] {
          builder.assign(run, read(run) + 1);
          builder.assign(hidden, binary(BinaryOp::Max, read(hidden), most));
        });
      });
    });
    builder.when(
        eq(side, 0), [&] { builder.assign(trimmed[0], read(run)); },
        [&] { builder.assign(trimmed[1], read(run)); });
  });
  const Dim leading = named("leading", read(trimmed[0]));
  const Dim trailing = named("trailing", read(trimmed[1]));
  return {(low + leading) * width, min((low + count - trailing) * width, limit), read(hidden)};
}

}  // namespace supple::schedule::cpu
