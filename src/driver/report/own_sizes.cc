#include "driver/report/own_sizes.h"

#include <algorithm>
#include <utility>

namespace supple::report {
namespace {

/// x, for max(x, 0).
std::optional<Dim> raised_to_zero(const Dim& dim) {
  if (dim.kind() != shape::Kind::Max || dim.operands().size() != 2) return std::nullopt;
  const Dim &a = dim.operands()[0], &b = dim.operands()[1];
  return a == 0 ? std::optional(b) : b == 0 ? std::optional(a) : std::nullopt;
}

}  // namespace

OwnSizes::OwnSizes(const Flow& flow, const importer::NodeResults& results, const Shape& inputs,
                   shape::Substitution merged, const std::vector<passes::Condition>& conditions)
    : results_(results), replaced_(std::move(merged)), known_(inputs.begin(), inputs.end()) {
  for (const passes::Condition& condition : conditions)
    checked_[""].insert(guards_.without(condition.holds));
  for (const auto& [check, within] : flow.checks) {
    if (!within.empty())
      checked_[within].insert(guards_.without(check->as<ir::Require>()->check.condition));
  }
  for (const Learned& learned : flow.learned) {
    learned_.push_back(restate(learned));
    known_.insert(learned_.back().symbol);
  }
}

Dim OwnSizes::operator()(const Dim& dim) {
  if (dim.constant() || dim == ir::unknown_dim()) return dim;
  const Dim plain = guards_.without(dim);
  return replaced_.empty() ? plain : substitute(plain, replaced_);
}

bool OwnSizes::is_known(const Dim& dim) const {
  return std::ranges::all_of(symbols(dim), [&](const Dim& each) { return known_.contains(each); });
}

bool OwnSizes::is_checked(const Dim& condition, const std::string& within) const {
  const auto found = checked_.find(within);
  return found != checked_.end() && found->second.contains(condition);
}

OwnSize OwnSizes::restate(const Learned& learned) {
  const Dim& symbol = learned.symbol;
  OwnSize own{symbol};
  // The rules of a report narrow only the sizes of the outermost block.
  if (!learned.within.empty() && is_checked(ge(symbol, 0), learned.within))
    own.symbol = replaced_[symbol] = Dim::symbol(symbol.name(), {0, symbol.range().max});
  for (const auto& [name, type] : results_.of(learned.node)) {
    const auto* tensor = type ? type->as<ir::TensorType>() : nullptr;
    for (size_t axis = 0; tensor && axis < tensor->shape.size(); ++axis) {
      if (tensor->shape[axis] == ir::unknown_dim()) continue;
      Dim length = guards_.without(tensor->shape[axis]);
      if (const auto x = raised_to_zero(length); x && is_checked(ge(*x, 0), learned.within))
        length = *x;
      if (length == symbol) return {own.symbol, Place{name, axis}};
      // A value that the user gives is best shown as it is.
      if (learned.source != "values" || learned.only_input || coefficient(length, symbol) != 1)
        continue;
      const Dim rest = (*this)(length - symbol);
      if (!is_known(rest)) continue;
      const Dim whole = Dim::symbol(symbol.name());
      replaced_[symbol] = whole - rest;
      return {whole, Place{name, axis}};
    }
  }
  return own;
}

std::vector<importer::NodeResults::Result> OwnSizes::results_of(const std::string& node) {
  auto results = results_.of(node);
  std::erase_if(results, [](const auto& result) { return !result.type; });
  for (auto& [name, type] : results) {
    if (!type) continue;
    type = map_dims(*type, [&](const Dim& dim) {
      const Dim own = (*this)(dim);
      return is_known(own) ? own : ir::unknown_dim();
    });
  }
  return results;
}

}  // namespace supple::report
