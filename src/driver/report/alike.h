#pragma once

#include <vector>

#include "passes/hints/rules.h"

namespace supple::report {

/// Axes of inputs that a report shows as one dim.
struct DimGroup {
  std::vector<const passes::InputDim*> axes;
  /// If not, the executable also takes some inputs in which they differ, as broadcasting allows.
  bool must_be_equal = true;

  const Dim& symbol() const { return axes.front()->symbol; }
};

/// Groups the axes that the model names alike and that its checks relate. The compiler itself
/// trusts no name, but formulas over every axis of every input would be unreadable.
std::vector<DimGroup> group_dims(const passes::InputDims& dims,
                                 const std::vector<passes::Condition>& conditions);

/// The first symbol of its group, for each of the others.
shape::Substitution merged_symbols(const std::vector<DimGroup>& groups);

}  // namespace supple::report
