#include "codegen/linear.h"

#include <algorithm>
#include <unordered_map>
#include <vector>

namespace supple::codegen {
namespace {

using shape::Kind;
using MaybeLinear = std::optional<Linear>;

bool is_flat(const Linear& x) { return x.stride == 0; }

Linear sum(std::span<const Linear> terms) {
  Linear result;
  for (const Linear& term : terms) {
    result.base = result.base + term.base;
    result.stride = result.stride + term.stride;
  }
  return result;
}

MaybeLinear product(std::span<const Linear> factors) {
  Linear result{1};
  for (const Linear& factor : factors) {
    if (!is_flat(result) && !is_flat(factor)) return std::nullopt;
    result.stride = result.stride * factor.base + result.base * factor.stride;
    result.base = result.base * factor.base;
  }
  return result;
}

MaybeLinear division(Kind kind, const Linear& x, const Linear& y, const Dim& last) {
  if (!is_flat(y)) return std::nullopt;
  const Dim rest = x.base % y.base;
  const Dim end = rest + x.stride * last;
  const Dim guard = is_flat(x) ? 1 : both(gt(y.base, 0), both(ge(end, 0), lt(end, y.base)));
  return kind == Kind::Mod ? Linear{rest, x.stride, guard} : Linear{x.base / y.base, 0, guard};
}

/// Bets on the operand that varies, since the others are usually the bounds of a clamp.
Linear extreme(Kind kind, std::span<const Linear> operands, const Dim& last) {
  const auto varying = std::ranges::find_if_not(operands, is_flat);
  const Linear& winner = varying == operands.end() ? operands.front() : *varying;
  Dim guard = 1;
  for (const Linear& other : operands) {
    for (const Dim& lane : {Dim(0), last}) {
      const Dim lead = winner.base - other.base + (winner.stride - other.stride) * lane;
      guard = both(guard, kind == Kind::Max ? ge(lead, 0) : le(lead, 0));
    }
  }
  return {winner.base, winner.stride, guard};
}

/// The guard that it gives leaves out those of the operands.
MaybeLinear combine(Kind kind, std::span<const Linear> x, const Dim& last) {
  switch (kind) {
    case Kind::Sum:
      return sum(x);
    case Kind::Product:
      return product(x);
    case Kind::FloorDiv:
    case Kind::Mod:
      return division(kind, x[0], x[1], last);
    case Kind::Min:
    case Kind::Max:
      return extreme(kind, x, last);
    case Kind::Select:
      if (!is_flat(x[0])) return std::nullopt;
      return Linear{select(x[0].base, x[1].base, x[2].base),
                    select(x[0].base, x[1].stride, x[2].stride)};
    default:
      return std::nullopt;
  }
}

struct Linearizer {
  const Dim& last;
  const std::function<MaybeLinear(const Dim&)>& of_symbol;
  std::unordered_map<Dim, MaybeLinear> done;

  MaybeLinear of(const Dim& dim) {
    if (dim.is_symbol()) return of_symbol(dim);
    if (const auto found = done.find(dim); found != done.end()) return found->second;
    return done.emplace(dim, of_operands(dim)).first->second;
  }

  MaybeLinear of_operands(const Dim& dim) {
    std::vector<Linear> operands;
    bool uniform = true;
    for (const Dim& operand : dim.operands()) {
      const MaybeLinear linear = of(operand);
      if (!linear) return std::nullopt;
      uniform = uniform && linear->base == operand && is_flat(*linear) && linear->guard == 1;
      operands.push_back(*linear);
    }
    if (uniform) return Linear{dim};
    MaybeLinear result = combine(dim.kind(), operands, last);
    if (!result) return std::nullopt;
    for (const Linear& operand : operands) result->guard = both(result->guard, operand.guard);
    return result->guard == 0 ? std::nullopt : result;
  }
};

}  // namespace

MaybeLinear linearize(const Dim& dim, const Dim& last,
                      const std::function<MaybeLinear(const Dim&)>& of_symbol) {
  try {
    return Linearizer{last, of_symbol}.of(dim);
  } catch (const shape::Overflow&) {
    return std::nullopt;
  }
}

}  // namespace supple::codegen
