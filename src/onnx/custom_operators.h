#pragma once

#include <span>
#include <string>

#include "onnx/model.h"
#include "onnx/table.h"
#include "supple/custom_operator.h"

namespace supple::importer {

/// Has the nodes of `model` that name one of `operators` call it. Throws `Error` for a repeated
/// name.
void declare_custom_operators(Model& model, std::span<const CustomOperator> operators);

/// Imports `node` as a call of the host's operator, with `signature` as its shape function.
Results import_custom_operator(const Node& node, const NodeDefinition& definition,
                               const std::string& signature);

}  // namespace supple::importer
