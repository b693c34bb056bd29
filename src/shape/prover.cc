#include "shape/prover.h"

#include <algorithm>
#include <utility>

#include "shape/node.h"

namespace supple::shape {
namespace {

/// Larger goals are given up, since each step multiplies polynomials.
constexpr size_t kMaxGoalTerms = 48;

/// The atoms of `goal` in the order in which to remove them. First comes a Min or Max that the goal
/// needs for all its operands, since that split loses nothing. Then come deep atoms, whose bounds
/// may cancel against shallow ones.
std::vector<Dim> removal_order(const Polynomial& goal) {
  std::vector<Dim> atoms, splits;
  for (const Term& term : goal.terms()) {
    for (const Dim& atom : term.factors) {
      const bool splits_goal = atom.kind() == (term.coefficient > 0 ? Kind::Min : Kind::Max);
      std::vector<Dim>& list = splits_goal ? splits : atoms;
      if (std::ranges::find(list, atom) == list.end()) list.push_back(atom);
    }
  }
  std::ranges::sort(atoms, [](const Dim& a, const Dim& b) {
    return depth(a) != depth(b) ? depth(a) > depth(b) : precedes(b, a);
  });
  atoms.insert(atoms.begin(), splits.begin(), splits.end());
  return atoms;
}

}  // namespace

Prover::Prover(std::initializer_list<Dim> context, int effort) : effort_(effort) {
  for (const Dim& dim : context) {
    if (has_index(dim)) unread_context_.push_back(dim);
  }
}

bool Prover::non_negative(const Polynomial& goal) {
  steps_left_ = effort_;
  try {
    return holds(goal);
  } catch (const Overflow&) {
    return false;
  }
}

bool Prover::non_zero(const Polynomial& goal) {
  return non_negative(goal - 1) || non_negative(-goal - 1);
}

bool Prover::below(const Polynomial& value, const Polynomial& limit) {
  return non_negative(value) && non_negative(limit - value - 1);
}

bool Prover::holds(const Polynomial& goal) {
  const Range range = goal.range();
  if (range.min >= 0) return true;
  if (range.max < 0 || steps_left_ == 0 || goal.terms().size() > kMaxGoalTerms) return false;
  --steps_left_;
  if (holds_by_extent(goal)) return true;
  if (goal.terms().size() > 1 && goal.constant_term() == 0) {
    const Term shared = goal.content();
    if (!shared.factors.empty() && Polynomial(shared).range().min >= 0) {
      return holds(divide(goal, shared).quotient);
    }
  }

  for (const Dim& atom : removal_order(goal)) {
    auto [slope, rest] = divide(goal, Term{1, {atom}});
    const bool rising = holds(slope);
    if (!rising && !holds(-slope)) continue;
    const Line line{atom, std::move(slope), std::move(rest), rising};
    return holds_by_definition(line) || holds_by_range(line);
  }
  return false;
}

// If an extent is p * q, then p >= 1 as soon as either p or q is not negative.
bool Prover::holds_by_extent(const Polynomial& goal) {
  if (extents().empty()) return false;
  const Polynomial factor = goal + 1;
  return std::ranges::any_of(extents(), [&](const Polynomial& extent) {
    if (extent.terms().size() < factor.terms().size()) return false;
    const auto [cofactor, remainder] = divide(extent, factor);
    return remainder.is_zero() && (factor.range().min >= 0 || cofactor.range().min >= 0);
  });
}

bool Prover::holds_by_definition(const Line& line) {
  const std::span<const Dim> operands = line.atom.operands();
  const auto holds_at = [&](const Dim& value) { return holds(line.at(Polynomial(value))); };
  switch (line.atom.kind()) {
    case Kind::Symbol: {
      const std::optional<Dim>& extent = Node::of(line.atom)->extent;
      return extent && !extent->constant() && !line.rising &&
             holds(line.at(Polynomial(*extent) - 1));
    }
    case Kind::Min:
    case Kind::Max:
      return line.rising == (line.atom.kind() == Kind::Min)
                 ? std::ranges::all_of(operands, holds_at)
                 : std::ranges::any_of(operands, holds_at);
    case Kind::Broadcast:
      return std::ranges::all_of(operands, holds_at);
    case Kind::FloorDiv:
      return holds_for_quotient(line);
    case Kind::Mod:
      return holds_for_remainder(line);
    case Kind::Select:
      return holds_for_select(line);
    default:
      return false;
  }
}

// For y >= 1, x - y < y * (x / y) <= x. The goal is multiplied by y to use that, and as it is an
// integer, y * goal > -y is enough.
bool Prover::holds_for_quotient(const Line& line) {
  const Polynomial x(line.atom.operands()[0]), y(line.atom.operands()[1]);
  if (!holds(y - 1)) return !line.rising && holds(y) && holds(x) && holds(line.at(x));
  const Polynomial multiple = line.rising ? x - y + 1 : x;
  if (const auto [slope, remainder] = divide(line.slope, y); remainder.is_zero()) {
    return holds(slope * multiple + line.rest);
  }
  return holds(line.slope * multiple + y * line.rest + y - 1);
}

bool Prover::holds_for_remainder(const Line& line) {
  const Polynomial x(line.atom.operands()[0]), y(line.atom.operands()[1]);
  if (holds(y - 1) && holds(line.at(line.rising ? Polynomial(0) : y - 1))) return true;
  return !line.rising && holds(y) && holds(x) && holds(line.at(x));
}

// In each arm, a comparison gives something that is not negative, and that the goal may exceed.
bool Prover::holds_for_select(const Line& line) {
  const std::span<const Dim> operands = line.atom.operands();
  const Polynomial yes = line.at(Polynomial(operands[1])), no = line.at(Polynomial(operands[2]));
  if (operands[0].kind() != Kind::NonNegative) return holds(yes) && holds(no);
  const Polynomial margin(operands[0].operands()[0]);
  return (holds(yes) || holds(yes - margin)) && (holds(no) || holds(no + margin + 1));
}

bool Prover::holds_by_range(const Line& line) {
  const Range range = line.atom.range();
  if (!line.rising) return range.max != kHighest && holds(line.at(range.max));
  if (range.min == 0 && holds_by_extent(Polynomial(line.atom) - 1)) return holds(line.at(1));
  return range.min != kLowest && holds(line.at(range.min));
}

const std::vector<Polynomial>& Prover::extents() {
  for (const Dim& dim : std::exchange(unread_context_, {})) {
    for (const Dim& symbol : symbols(dim)) {
      const std::optional<Dim>& extent = Node::of(symbol)->extent;
      if (extent && extent->range().min < 1 && !extent->constant()) extents_.emplace_back(*extent);
    }
  }
  return extents_;
}

}  // namespace supple::shape
