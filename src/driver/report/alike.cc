#include "driver/report/alike.h"

#include <algorithm>
#include <set>

#include "ir/facts.h"

namespace supple::report {
namespace {

using passes::Condition;
using passes::InputDim;

/// Which symbols are linked by a chain of checks.
class Links {
 public:
  explicit Links(const std::vector<Condition>& conditions) {
    for (const Condition& condition : conditions) {
      const Shape used = symbols(condition.holds);
      for (const Dim& symbol : used) {
        const Dim from = root(symbol);
        if (const Dim to = root(used[0]); from != to) parents_[from] = to;
      }
    }
  }

  Dim root(Dim symbol) const {
    while (parents_.contains(symbol)) symbol = parents_.at(symbol);
    return symbol;
  }

 private:
  shape::Substitution parents_;
};

/// The names that only say "dynamic": none at all, and those that one input uses twice.
std::set<std::string> vague_names(const passes::InputDims& dims) {
  std::set<std::string> vague{""};
  std::set<std::pair<size_t, std::string>> seen;
  for (const InputDim& dim : dims) {
    if (!seen.emplace(dim.input, dim.name).second) vague.insert(dim.name);
  }
  return vague;
}

}  // namespace

std::vector<DimGroup> group_dims(const passes::InputDims& dims,
                                 const std::vector<Condition>& conditions) {
  const Links links(conditions);
  const std::set<std::string> vague = vague_names(dims);
  ir::Facts facts;
  for (const Condition& condition : conditions) facts.assume(condition.holds);
  std::vector<DimGroup> groups;
  std::vector<DimGroup> singles;
  for (const InputDim& dim : dims) {
    singles.push_back({{&dim}});
    const auto group = std::ranges::find_if(groups, [&](const DimGroup& each) {
      const auto [least, most] = each.symbol().range();
      return each.axes[0]->name == dim.name &&
             links.root(each.symbol()) == links.root(dim.symbol) &&
             least == dim.symbol.range().min && most == dim.symbol.range().max;
    });
    if (group == groups.end() || vague.contains(dim.name)) {
      groups.push_back({{&dim}});
    } else {
      group->axes.push_back(&dim);
      group->must_be_equal &= facts.simplify(dim.symbol) == facts.simplify(group->symbol());
    }
  }
  const shape::Substitution merged = merged_symbols(groups);
  const auto is_refuted = [&](const Condition& each) {
    return substitute(each.holds, merged) == 0;
  };
  return std::ranges::any_of(conditions, is_refuted) ? singles : groups;
}

shape::Substitution merged_symbols(const std::vector<DimGroup>& groups) {
  shape::Substitution merged;
  for (const DimGroup& group : groups) {
    for (const InputDim* dim : std::span(group.axes).subspan(1))
      merged[dim->symbol] = group.symbol();
  }
  return merged;
}

}  // namespace supple::report
