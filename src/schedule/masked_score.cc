#include "schedule/masked_score.h"

#include <algorithm>
#include <array>
#include <limits>

#include "kernel/free_symbols.h"

namespace supple::schedule {
namespace {

using kernel::BinaryOp;
using kernel::UnaryOp;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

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

}  // namespace supple::schedule
