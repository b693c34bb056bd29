#pragma once

#include <string>
#include <unordered_map>

#include "onnx/branch.h"
#include "onnx/model.h"
#include "onnx/ranks.h"

namespace supple::importer {

class Budget;
class FreedDims;
class NodeResults;

/// What the nodes of one graph can see.
struct Scope {
  ir::Builder& builder;
  const Model& model;
  Budget& budget;
  NodeResults& results;
  const Opsets& opsets;
  const Scope* outer = nullptr;
  /// Inside a function: the attributes of its call, and that call as errors name it.
  const Attributes* call_attributes = nullptr;
  std::string call = {};
  /// The user never wrote the nodes of ONNX's own functions, so errors name only the call.
  bool hides_nodes = false;
  FreedDims* freed = nullptr;  ///< Null unless the user has made a fixed dim dynamic.
  /// Null for an input that the call of a function leaves out.
  std::unordered_map<std::string, ir::Var> values = {};
  mutable Alignments aligned = {};
};

/// Imports `graph` into the builder's current block and gives its outputs. A null argument leaves
/// that input to the initializer of its name.
Values import_graph(const Scope& outer, const Graph& graph, const Values& arguments);

}  // namespace supple::importer
