#pragma once

#include <optional>
#include <string>
#include <vector>

#include "onnx/model.h"
#include "onnx/reads.h"

/// What ONNX's schemas say, above all about the operators that it defines in terms of others.
namespace supple::importer {

/// Whether an operator of the default domain has different schemas in two versions.
bool changes_between(const std::string& op_type, int older, int newer);

/// Throws `Unsupported` for an attribute or an input that the operator of `node` lacks in version
/// `opset` of its domain, and for an attribute of the wrong type. Without a schema, all are fine.
void check_schema(const NodeDefinition& node, int opset, const Attributes& attributes,
                  const Values& inputs);

/// The names of the operators with bodies in the default domain.
std::vector<std::string> standard_function_names();

/// Whether ONNX has a body for the operator of `node`, in version `opset` of its domain.
bool has_standard_function(const NodeDefinition& node, int opset);

/// That body, which may depend on the node's attributes and its `inputs`. Adds what it makes use of
/// to `reads`. Throws `Error`.
FunctionDefinition standard_function(const NodeDefinition& node, int opset,
                                     const Attributes& attributes, const Values& inputs,
                                     Reads& reads);

}  // namespace supple::importer
