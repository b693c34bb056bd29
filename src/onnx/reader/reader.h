#pragma once

#include <string>
#include <string_view>

#include "onnx/model.h"
#include "onnx/reader/files.h"

namespace onnx {
class AttributeProto;
class FunctionProto;
}  // namespace onnx

/// From protobuf's messages to the values of onnx/model.h.
namespace supple::importer {

/// Parses `bytes`, the contents of `what`. Weights are copied once. Throws `Error`.
Model read_model(std::string_view bytes, const std::string& what, ExternalData& external);

// For the parts of ONNX's schemas.
FunctionDefinition read_function(const onnx::FunctionProto& function);
Attribute read_attribute(const onnx::AttributeProto& attribute);

}  // namespace supple::importer
