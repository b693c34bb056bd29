#pragma once

#include <optional>

#include "ir/ir.h"
#include "ir/value_map.h"

/// Small questions about values, which several passes ask.
namespace supple::passes {

using ir::Var;

/// How many times each value of `module` is used.
ir::ValueMap<const ir::Node*, int> count_uses(const ir::Module& module);

/// The value of a constant of one element.
std::optional<double> scalar_value(const Var& var);

/// Whether `var` is only a change of address, which any number of kernels may repeat.
bool is_free(const Var& var);

/// Whether `var` is a constant, or a few operators that cannot fail away from constants.
bool is_plain_constant(const Var& var);

/// Tells which values depend on nothing that a run supplies.
class Constants {
 public:
  bool contains(const Var& var);

 private:
  ir::ValueMap<Var, bool> known_;
};

/// Whether the program learns a size at this binding. The bindings between two such points are a
/// *region*: all its shapes can be computed when it starts.
inline bool ends_region(const Var& var) {
  return var->as<ir::MatchShape>() || var->as<ir::MatchValues>();
}

/// Whether `var` moves the channels of an image from the second axis to the last, or back.
bool changes_layout(const Var& var, bool to_last);

}  // namespace supple::passes
