#pragma once

#include <string>
#include <vector>

#include "nn/trees/ensemble.h"
#include "onnx/node.h"

/// Reads an ensemble from the parallel lists in a node's attributes, and checks every position.
namespace supple::importer {

/// The floats of the attribute `name`, or of the tensor `name`_as_tensor. None if it has neither.
std::vector<double> reals_or_tensor(const Node& node, const std::string& name);

/// That of TreeEnsembleRegressor and TreeEnsembleClassifier, whose nodes have ids within their
/// trees. The lists of weights start with `prefix`.
nn::Ensemble read_trees_by_id(const Node& node, const std::string& prefix, int64_t targets);

/// That of TreeEnsemble, whose nodes and leaves refer to each other by position.
nn::Ensemble read_trees_by_position(const Node& node, int64_t targets);

}  // namespace supple::importer
