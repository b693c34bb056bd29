#include "shape/digits.h"

#include <algorithm>
#include <utility>
#include <vector>

namespace supple::shape {
namespace {

constexpr size_t kMaxBases = 12;

/// The factors that `multiple` has in common with one or more terms of `value`.
std::vector<Term> candidate_bases(const Polynomial& value, const Term& multiple) {
  std::vector<Term> bases;
  const auto add = [&](Term base) {
    if (base == Term{1} || std::ranges::find(bases, base) != bases.end()) return;
    bases.push_back(std::move(base));
  };
  Term shared = multiple;
  for (const Term& term : value.variable_terms()) shared = common_factor(shared, term);
  add(std::move(shared));
  for (const Term& term : value.variable_terms()) {
    if (bases.size() >= kMaxBases) break;
    const size_t earlier = bases.size();
    add(common_factor(multiple, term));
    for (size_t i = 0; i < earlier; ++i) add(common_factor(bases[i], term));
  }
  return bases;
}

}  // namespace

std::optional<Digits> split_digits(const Polynomial& value, const Term& multiple, Prover& prover) {
  if (value.is_constant()) return std::nullopt;
  for (const Term& base : candidate_bases(value, multiple)) {
    auto [high, low] = divide(value, base);
    if (base.factors.empty()) {
      const Range carry = range_quotient(low.range(), point(base.coefficient));
      if (!is_point(carry)) continue;
      return Digits{std::move(high) + carry.min, base,
                    std::move(low) - carry.min * base.coefficient};
    }
    if (prover.below(low, Polynomial(base))) return Digits{std::move(high), base, std::move(low)};
  }
  return std::nullopt;
}

}  // namespace supple::shape
