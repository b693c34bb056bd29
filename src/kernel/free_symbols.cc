#include "kernel/free_symbols.h"

#include <algorithm>

namespace supple::kernel {

const std::vector<Dim>& FreeSymbols::of(const Expr& expr) {
  if (const auto found = known_.find(expr.get()); found != known_.end()) {
    return found->second.symbols;
  }
  std::vector<Dim> result;
  const auto add = [&](const std::vector<Dim>& symbols) {
    for (const Dim& symbol : symbols) {
      if (std::ranges::find(result, symbol) == result.end()) result.push_back(symbol);
    }
  };
  for (const Expr& operand : operands(expr)) add(of(operand));
  if (const auto* node = expr.as<Index>()) add(shape::symbols(node->value));
  if (const auto* node = expr.as<Load>()) add(shape::symbols(node->index));
  if (const auto* node = expr.as<Bind>()) std::erase(result, node->symbol);
  if (const auto* node = expr.as<Reduce>()) {
    std::erase(result, node->symbol);
    add(shape::symbols(node->extent));
  }
  return known_.emplace(expr.get(), Entry{expr, std::move(result)}).first->second.symbols;
}

bool FreeSymbols::uses(const Expr& expr, const Dim& symbol) {
  const std::vector<Dim>& symbols = of(expr);
  return std::ranges::find(symbols, symbol) != symbols.end();
}

}  // namespace supple::kernel
