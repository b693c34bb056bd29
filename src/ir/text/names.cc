#include "ir/text/names.h"

#include <algorithm>

#include "ir/text/spelling.h"

namespace supple::ir::text {
namespace {

constexpr size_t kLongestFormula = 32;

std::string as_symbol_name(std::string hint) {
  std::ranges::replace_if(hint, std::not_fn(is_word_character), '_');
  return is_word(hint) && !is_reserved(hint) ? hint : "d" + hint;
}

std::string bound_text(int64_t bound) {
  if (bound == kFullRange.min) return "-inf";
  return bound == kFullRange.max ? "inf" : std::to_string(bound);
}

}  // namespace

std::string Names::Pool::take(const std::string& hint) {
  std::string name = hint;
  while (!taken.insert(name).second) name = str(hint, "_", ++last_suffix[hint]);
  return name;
}

std::string Names::bind(const Var& var) { return bind(var, uses_hints_ ? var->name : ""); }

std::string Names::bind(const Var& var, const std::string& hint) {
  return values_[var.get()] = "%" + (hint.empty() ? std::to_string(numbered_values_++)
                                                  : word_or_quoted(value_names_.take(hint)));
}

std::string Names::of(const Var& var) {
  const auto found = values_.find(var.get());
  return found == values_.end() ? bind(var) : found->second;
}

std::string Names::bind(const Dim& symbol, shape::Range usual) {
  if (!symbol.is_symbol()) return str(of(symbol));
  std::string name = symbol_names_.take(uses_hints_ ? as_symbol_name(symbol.name())
                                                    : str("d", symbol_names_.taken.size()));
  const shape::Range range = symbol.range();
  stand_ins_[symbol] = Dim::symbol(name, range);
  if (range.min == usual.min && range.max == usual.max) return name;
  return str(name, " in [", bound_text(range.min), ", ", bound_text(range.max), "]");
}

Dim Names::of(const Dim& dim) {
  for (const Dim& symbol : symbols(dim)) {
    if (symbol != unknown_dim() && !stand_ins_.contains(symbol)) bind(symbol, kSizeRange);
  }
  return substitute(dim, stand_ins_);
}

std::vector<std::string> Names::abbreviate(const Dim& dim) {
  std::vector<std::string> definitions;
  if (dim.operands().empty() || stand_ins_.contains(dim) || !seen_.insert(dim).second)
    return definitions;
  for (const Dim& operand : dim.operands())
    std::ranges::move(abbreviate(operand), std::back_inserter(definitions));
  const bool is_condition = dim.range().min >= 0 && dim.range().max <= 1;
  if (!is_atom(dim) || is_condition) return definitions;
  const std::string formula = str(of(dim));
  if (formula.size() <= kLongestFormula) return definitions;
  const std::string name = symbol_names_.take(str("t", ++numbered_formulas_));
  stand_ins_[dim] = Dim::symbol(name, dim.range());
  abbreviated_.push_back(dim);
  definitions.push_back(name + " = " + formula);
  return definitions;
}

void Names::forget(size_t count) {
  if (abbreviated_.size() > count) seen_.clear();
  for (; abbreviated_.size() > count; abbreviated_.pop_back())
    stand_ins_.erase(abbreviated_.back());
}

}  // namespace supple::ir::text
