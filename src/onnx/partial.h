#pragma once

#include "onnx/graph.h"
#include "onnx/import.h"

namespace supple::importer {

/// Imports the nodes of `graph` that Supple supports and that depend on no others. Its outputs
/// become those that remain, followed by the values that the other nodes would read.
Values import_supported(const Scope& outer, Graph& graph, const Values& arguments,
                        Remarks& remarks);

/// Tries each node of `graph`, and gives the reason for each that fails, by its first output.
/// `stand_in` makes a value in place of an output of such a node, or gives null.
std::map<std::string, std::string> try_nodes(
    const Scope& outer, const Graph& graph, const Values& arguments,
    const std::function<ir::Var(const std::string&)>& stand_in);

}  // namespace supple::importer
