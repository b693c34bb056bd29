#include "ir/facts.h"

#include <tuple>

namespace supple::ir {
namespace {

using shape::Kind;

bool is_atom(const Dim& dim) {
  return dim.kind() != Kind::Constant && dim.kind() != Kind::Sum && dim.kind() != Kind::Product;
}

bool is_comparison(const Dim& dim) {
  return dim.kind() == Kind::IsZero || dim.kind() == Kind::NonNegative;
}

/// Whether `a` is the better one to eliminate: a formula before a symbol, a value that may be
/// negative before a size, and the newer of two symbols.
bool is_more_complex(const Dim& a, const Dim& b) {
  const auto key = [](const Dim& dim) {
    return std::tuple(!dim.is_symbol(), dim.range().min < 0, symbols(dim).size());
  };
  if (key(a) != key(b)) return key(a) > key(b);
  return a.is_symbol() && symbols(a + b).back() == a;
}

}  // namespace

void Facts::assume(const Dim& given) {
  const Dim condition = simplify(given);
  conditions_.insert({given, condition});
  if (condition.kind() == Kind::Product) {
    for (const Dim& factor : condition.operands()) assume(factor);
  } else if (is_comparison(condition)) {
    equalities_.emplace(condition, 1);
    if (condition.kind() == Kind::IsZero) solve(condition.operands()[0]);
  } else if (const Dim opposite = negate(condition); is_comparison(opposite)) {
    equalities_.emplace(opposite, 0);
  }
}

void Facts::solve(const Dim& zero) {
  std::optional<std::pair<Dim, Dim>> best;
  const auto terms = zero.kind() == Kind::Sum ? zero.operands() : std::span(&zero, 1);
  for (const Dim& term : terms) {
    const bool is_negated = !is_atom(term);
    const Dim atom = is_negated ? -term : term;
    if (!is_atom(atom) || (best && !is_more_complex(atom, best->first))) continue;
    const Dim value = is_negated ? zero - term : term - zero;
    const bool is_circular = substitute(value, {{atom, Dim::symbol("probe")}}) != value;
    if (!is_circular) best = {atom, value};
  }
  if (best) equalities_.insert(*best);
}

Dim Facts::simplify(const Dim& dim) const {
  // A right-hand side may hold an atom that a later equality eliminated.
  constexpr int kMaxRounds = 8;
  Dim current = dim;
  for (int round = 0; round < kMaxRounds && !equalities_.empty() && !current.constant(); ++round) {
    const Dim next = substitute(current, equalities_);
    if (next == current) break;
    current = next;
  }
  return current;
}

bool Facts::implies(const Dim& condition) const {
  if (conditions_.contains(condition)) return true;
  const Dim simple = simplify(condition);
  return conditions_.contains(simple) || prove(simple);
}

}  // namespace supple::ir
