// The walks that only read a dim: for its symbols and for its value.

#include <algorithm>
#include <unordered_map>
#include <unordered_set>

#include "shape/dim.h"
#include "shape/interval.h"
#include "shape/node.h"

namespace supple::shape {
namespace {

/// Shallower nodes are cheaper to walk again than to remember.
constexpr int kRememberedDepth = 5;

/// Whether `accept` gives true for a symbol of `dim` that is among `bits`.
template <typename Accept>
bool any_symbol(const Dim& dim, uint64_t bits, std::unordered_set<const Node*>& seen,
                const Accept& accept) {
  if ((symbol_bits(dim) & bits) == 0) return false;
  if (dim.is_symbol()) return accept(dim);
  if (depth(dim) >= kRememberedDepth && !seen.insert(Node::of(dim)).second) return false;
  return std::ranges::any_of(
      dim.operands(), [&](const Dim& operand) { return any_symbol(operand, bits, seen, accept); });
}

/// Combines the value so far with the next operand, exactly.
Wide combine(Kind kind, Wide a, Wide b) {
  switch (kind) {
    case Kind::Sum:
      return a + b;
    case Kind::Product:
      return a * b;
    case Kind::FloorDiv:
      return floor_quotient(a, b);
    case Kind::Mod:
      return a - b * floor_quotient(a, b);
    case Kind::Min:
      return std::min(a, b);
    case Kind::Max:
      return std::max(a, b);
    default:
      return a == 1 ? b : a;
  }
}

class Evaluator {
 public:
  explicit Evaluator(const std::function<int64_t(const Dim&)>& value_of) : value_of_(value_of) {}

  int64_t value(const Dim& dim) {
    if (const auto constant = dim.constant()) return *constant;
    if (dim.is_symbol()) return value_of_(dim);
    if (depth(dim) < kRememberedDepth) return compute(dim);
    if (const auto found = done_.find(Node::of(dim)); found != done_.end()) return found->second;
    return done_.emplace(Node::of(dim), compute(dim)).first->second;
  }

 private:
  int64_t compute(const Dim& dim) {
    const std::span<const Dim> operands = dim.operands();
    int64_t result = value(operands[0]);
    if (dim.kind() == Kind::Select) return value(operands[result != 0 ? 1 : 2]);
    if (dim.kind() == Kind::IsZero) return result == 0 ? 1 : 0;
    if (dim.kind() == Kind::NonNegative) return result >= 0 ? 1 : 0;
    for (const Dim& operand : operands.subspan(1)) {
      result = static_cast<int64_t>(combine(dim.kind(), result, value(operand)));
    }
    return result;
  }

  const std::function<int64_t(const Dim&)>& value_of_;
  std::unordered_map<const Node*, int64_t> done_;
};

}  // namespace

std::vector<Dim> symbols(const Dim& dim) {
  std::vector<Dim> found;
  std::unordered_set<const Node*> seen;
  any_symbol(dim, ~uint64_t{0}, seen, [&](const Dim& symbol) {
    found.push_back(symbol);
    return false;
  });
  std::ranges::sort(found, precedes);
  found.erase(std::unique(found.begin(), found.end()), found.end());
  return found;
}

bool depends_on(const Dim& dim, const Dim& symbol) {
  std::unordered_set<const Node*> seen;
  return any_symbol(dim, symbol_bits(symbol), seen,
                    [&](const Dim& other) { return other == symbol; });
}

int64_t evaluate(const Dim& dim, const std::function<int64_t(const Dim&)>& value_of) {
  return Evaluator(value_of).value(dim);
}

}  // namespace supple::shape
