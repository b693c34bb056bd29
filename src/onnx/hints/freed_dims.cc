// A freed dim is sound in one of two ways. Either it is proved to be a batch, so that each entry
// gets what the exported model gives it. Or the exported size is nowhere to be found in the model,
// which then computes what it says at any size. A size of 1 cannot be looked for.

#include "onnx/hints/freed_dims.h"

#include <algorithm>

#include "ir/traverse.h"
#include "onnx/hints/traces.h"
#include "ops/independence.h"

namespace supple::importer {

Dim FreedDims::add_axis(const std::string& key, const std::string& name, const AxisHint& hint) {
  std::string shown = name.empty() ? key : name;
  if (name.empty()) shown[shown.rfind(':')] = '_';
  const Dim symbol = Dim::symbol(shown, hint.range);
  if (hint.exported_size) exported_.emplace(symbol, *hint.exported_size);
  axes_.push_back({symbol, key, name, hint});
  return symbol;
}

std::string FreedDims::refusal(const Dim& dim) const {
  const auto found = std::ranges::find_if(axes_, [&](const InputAxis& axis) {
    return varies(axis.symbol) && depends_on(dim, axis.symbol);
  });
  return "cannot make '" + found->key + "' dynamic";
}

Shape FreedDims::axes_like(const InputAxis& axis) const {
  Shape symbols;
  for (const InputAxis& other : axes_) {
    if (&other == &axis || (!axis.name.empty() && other.name == axis.name))
      symbols.push_back(other.symbol);
  }
  return symbols;
}

void FreedDims::check_pinned(const ir::Function& main) const {
  std::vector<ir::Var> checks;
  for (const ir::Var& var : main.body.bindings) {
    const auto* require = var->as<ir::Require>();
    if (require && as_exported(require->check.condition).constant()) checks.push_back(var);
  }
  // The first check that fails when the dims that `changes` picks are `scale * size + shift`.
  const auto failure = [&](const auto& changes, int64_t scale, int64_t shift) {
    const auto size_of = [&](const Dim& symbol) {
      const int64_t was = as_exported(symbol).constant().value_or(1);
      return changes(symbol) ? scale * was + shift : was;
    };
    const auto found = std::ranges::find_if(checks, [&](const ir::Var& var) {
      return evaluate(var->as<ir::Require>()->check.condition, size_of) == 0;
    });
    return found == checks.end() ? nullptr : *found;
  };
  constexpr int64_t kMostShift = 256;
  if (!failure([](const Dim&) { return true; }, 2, 0)) return;
  for (const InputAxis& axis : axes_) {
    const Dim& symbol = axis.symbol;
    if (!varies(symbol)) continue;
    const Shape alike = axes_like(axis);
    const auto is_it = [&](const Dim& other) { return std::ranges::count(alike, other) > 0; };
    const int64_t was = as_exported(symbol).constant().value_or(1);
    const ir::Var first = failure(is_it, 2, 0);
    bool is_free = !first;
    for (int64_t shift = std::max(2 - was, -kMostShift); shift <= kMostShift && !is_free; ++shift)
      is_free = shift != 0 && !failure(is_it, 1, shift);
    if (is_free) continue;
    const std::string why = first->as<ir::Require>()->check.message.to_string();
    throw Error(str(first->origins.back(), ": ", refusal(symbol), ": the node needs it to be ", was,
                    " (", why, ")"));
  }
}

std::vector<FreedAxis> FreedDims::finish(const ir::Module& module) const {
  if (empty()) return {};
  check_pinned(module.functions.at("main"));
  std::vector<FreedAxis> freed;
  shape::Substitution unproved;
  for (const InputAxis& axis : axes_) {
    if (!axis.hint.exported_size) continue;
    const std::optional<std::string> mixing = ops::find_mixing(module, axes_like(axis));
    if (mixing && axis.hint.exported_size == 1) {
      throw Error(str(*mixing, ": ", refusal(axis.symbol),
                      ": the node does not treat it as a batch, and nothing else can be recovered ",
                      "from a size of 1",
                      exported_.size() > 1 ? ". Axes that vary together need one name" : ""));
    }
    if (mixing) unproved.emplace(axis.symbol, *axis.hint.exported_size);
    freed.push_back({axis.key, *axis.hint.exported_size, !mixing});
  }
  const auto unproved_in = [&](const Dim& dim) {
    const Shape all = symbols(dim);
    return *std::ranges::find_if(all, [&](const Dim& symbol) { return unproved.contains(symbol); });
  };
  const auto guess = std::ranges::find_if(
      guesses_, [&](const Trace& each) { return substitute(each.dim, unproved) != each.dim; });
  if (const auto trace = guess != guesses_.end() ? *guess : find_trace(module, unproved))
    throw Error(
        str(trace->node, ": ", refusal(unproved_in(trace->dim)), ": the node ", trace->deed));
  return freed;
}

}  // namespace supple::importer
