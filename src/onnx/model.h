#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <variant>
#include <vector>

#include "ir/ir.h"
#include "nn/unsupported.h"
#include "supple/signature.h"

/// An ONNX model as plain values. Only the files that read one include protobuf.
namespace supple::importer {

using nn::Unsupported;

struct Graph;

/// Stands for an attribute of the node that calls the enclosing function.
struct AttributeReference {
  std::string name;
};

/// A tensor is an `ir::Var`. The empty alternative is a kind that no importer reads.
using Attribute = std::variant<std::monostate, int64_t, double, std::string, std::vector<int64_t>,
                               std::vector<double>, std::vector<std::string>, ir::Var,
                               std::shared_ptr<const Graph>, AttributeReference>;
using Attributes = std::map<std::string, Attribute, std::less<>>;

/// The version of each domain's operators. The default domain's name is empty.
using Opsets = std::map<std::string, int>;

struct NodeDefinition {
  std::string name;
  std::string domain;
  std::string op_type;
  std::string overload;
  std::vector<std::string> inputs;  ///< An empty name marks one that is left out.
  std::vector<std::string> outputs;
  Attributes attributes;
};

/// An input or an output of a graph.
struct ValueInfo {
  std::string name;
  std::optional<ValueType> type;
};

struct Graph {
  std::vector<ValueInfo> inputs;
  std::vector<ValueInfo> outputs;
  std::map<std::string, ir::Var> initializers;
  std::vector<NodeDefinition> nodes;  ///< Each comes after those that it depends on.
  std::vector<std::string> captures;  ///< The names that it uses and does not define.
};

struct FunctionDefinition {
  Graph body;
  Attributes defaults;
  Opsets opsets;
};

struct Model {
  int64_t ir_version = 0;
  Opsets opsets;
  Graph graph;
  std::map<std::string, FunctionDefinition> functions;  ///< By `function_key`.
  std::map<std::string, std::string> metadata;
  std::vector<ValueInfo> annotations;  ///< What it declares of the values within its graph.
  /// Values of types that Supple lacks, in words. The model cannot be imported if there are any.
  std::vector<std::string> unsupported_values;
  /// The signatures of the operators that the host computes, by `qualified_name`.
  std::map<std::string, std::string> custom_operators;
  std::shared_ptr<vm::StringTable> strings;  ///< Those that its tensors hold.
};

/// "Add", or "com.microsoft.Attention".
std::string qualified_name(const std::string& domain, const std::string& op_type);

/// What identifies one of a model's functions.
std::string function_key(const std::string& domain, const std::string& name,
                         const std::string& overload);

/// "node 'sum' (Add)". A node without a name goes by its first output.
std::string describe(const NodeDefinition& node);

/// The graphs in the attributes of `node`.
std::vector<const Graph*> subgraphs(const NodeDefinition& node);

/// The inputs of `node`, and the outer values that its subgraphs use.
std::vector<std::string> names_used_by(const NodeDefinition& node);

/// Sorts the nodes of `graph`, moving as few as it can, and fills in its captures. Its subgraphs
/// are sorted already. Throws `Error` for a cycle, or a name that two nodes or two inputs define.
void sort_nodes(Graph& graph);

}  // namespace supple::importer
