#include "schedule/cpu/vectors.h"

#include <algorithm>
#include <bit>
#include <unordered_set>

#include "kernel/free_symbols.h"

namespace supple::schedule::cpu {
namespace {

class Hoister {
 public:
  Hoister(Builder& builder, Shape varying) : builder_(builder), varying_(std::move(varying)) {}

  Expr finish(const Expr& element) {
    walk(element);
    return substitute(element, {}, hoisted_);
  }

 private:
  bool varies(const Expr& expr) {
    return std::ranges::any_of(varying_,
                               [&](const Dim& symbol) { return free_.uses(expr, symbol); });
  }

  void walk(const Expr& expr) {
    if (!seen_.insert(expr.get()).second) return;
    if (expr.as<kernel::Const>() || expr.as<kernel::Index>() || expr.as<kernel::Read>()) return;
    if (!varies(expr)) {
      hoisted_.emplace(expr.get(),
                       read(builder_.declare("invariant", substitute(expr, {}, hoisted_))));
    } else if (const auto* bind = expr.as<kernel::Bind>()) {
      if (varies(bind->value)) {
        varying_.push_back(bind->symbol);
        walk(bind->value);
      } else {
        builder_.add({kernel::Let{bind->symbol, substitute(bind->value, {}, hoisted_)}});
        hoisted_.emplace(expr.get(), bind->body);
      }
      walk(bind->body);
    } else if (const auto* select = expr.as<kernel::Select>(); select && select->lazy) {
      walk(select->condition);
    } else if (!expr.as<kernel::Reduce>()) {
      for (const Expr& operand : operands(expr)) walk(operand);
    }
  }

  Builder& builder_;
  Shape varying_;
  kernel::FreeSymbols free_;
  kernel::NodeSubstitution hoisted_;
  std::unordered_set<const kernel::ExprNode*> seen_;
};

}  // namespace

int vector_width(const target::Target& target, const Dim& extent) {
  const int lanes = target.lanes(DType::F32);
  const int64_t most = extent.range().max;
  return most >= lanes
             ? lanes
             : static_cast<int>(std::bit_ceil(static_cast<uint64_t>(std::max<int64_t>(most, 1))));
}

int wide_width(const target::Target& target, const Dim& extent) {
  const int width = vector_width(target, extent);
  for (const int vectors : {4, 2}) {
    if (prove(ge(extent, vectors * vectors * width)) || exact_quotient(extent, vectors * width)) {
      return std::min(vectors * width, kMaxLanes);
    }
  }
  return width;
}

void transpose(Builder& builder, std::vector<kernel::Variable>& vectors) {
  const int width = static_cast<int>(vectors.size());
  // Each round swaps one bit of a vector's number with the same bit of a lane's.
  for (int bit = 1; bit < width; bit *= 2) {
    std::vector<int> low;
    std::vector<int> high;
    for (int lane = 0; lane < width; ++lane) {
      low.push_back(lane & bit ? width + lane - bit : lane);
      high.push_back(low.back() + bit);
    }
    for (int i = 0; i < width; ++i) {
      if (i & bit) continue;
      const kernel::Variable a = vectors[i];
      const kernel::Variable b = vectors[i + bit];
      vectors[i] = builder.declare("low", shuffle(a, b, low), width);
      vectors[i + bit] = builder.declare("high", shuffle(a, b, high), width);
    }
  }
}

Expr hoist_invariants(Builder& builder, const Expr& element, const Shape& symbols) {
  return Hoister(builder, symbols).finish(element);
}

}  // namespace supple::schedule::cpu
