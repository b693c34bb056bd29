#pragma once

#include <optional>
#include <set>
#include <string>
#include <vector>

#include "ir/ir.h"

/// How values and sizes flow through a fused module.
namespace supple::report {

/// A row of the graph: an input, a kernel call, a piece of control flow, or an output.
struct Step {
  std::string kind;
  std::string name;
  std::set<size_t> reads;  ///< Earlier steps.
  int depth = 0;           ///< How many branches and calls it lies in.
  ir::Origins nodes = {};
  std::optional<ir::Type> type = {};
  std::optional<Dim> condition = {};
  const ir::Function* kernel = nullptr;
};

/// A symbol that a run learns after it has read the shapes of its inputs.
struct Learned {
  Dim symbol;
  /// "values", "upper_bound", "loop", "branch", "sequence", "custom" or "shape".
  std::string source;
  std::string node;
  std::set<size_t> inputs = {};  ///< The first few on whose values it depends.
  ir::Origins through = {};      ///< The nodes between them and it, if they are few.
  std::optional<Dim> bound = {};
  /// The input whose values give it, alone and by few nodes.
  std::optional<size_t> only_input = {};
  std::string within = {};  ///< The branch or loop that holds its node.
  Shape choices = {};       ///< What it is in each arm of a branch, if all of them say.
};

/// A point where the host needs computed data to go on.
struct Wait {
  std::string node;
  Shape symbols;
  bool in_loop;
  size_t step;  ///< What computes the data.
};

/// A check that only some runs make, or that they make in each trip.
struct InnerCheck {
  ir::Var check;
  std::string within;  ///< The node that holds it.
};

/// An input whose values, or what is computed from them alone, index an axis of `size`.
struct IndexUse {
  size_t input;
  Dim size;
};

struct Flow {
  std::vector<Step> steps;
  std::vector<Learned> learned;
  std::vector<Wait> waits;
  std::vector<InnerCheck> checks;
  std::vector<IndexUse> indices;
};

/// Follows `module` from `entry`, which takes the model's inputs, into each function once.
Flow trace_flow(const ir::Module& module, const ir::Function& entry);

}  // namespace supple::report
