#pragma once

#include <string>
#include <unordered_set>

namespace onnx {
class FunctionProto;
class GraphProto;
class TensorProto;
}  // namespace onnx

/// Removes what no output depends on before it is read, so that it need not be supported.
namespace supple::importer {

using Names = std::unordered_set<std::string>;

/// Removes the dead nodes and initializers of `graph` and its subgraphs, and gives the names that
/// its outputs and the other nodes use.
Names prune(onnx::GraphProto& graph);
void prune(onnx::FunctionProto& function);

/// Whether to keep an initializer of `graph` that nothing uses. One that is also an input stays,
/// since a caller may pass that input, unless Supple lacks its type: then the input is removed.
bool keep_as_input(onnx::GraphProto& graph, const onnx::TensorProto& initializer);

}  // namespace supple::importer
