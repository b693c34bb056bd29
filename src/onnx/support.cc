#include "onnx/support.h"

#include <set>

#include "onnx/import.h"
#include "onnx/reader/schemas.h"
#include "onnx/table.h"

namespace supple::importer {
namespace {

/// The versions of the default domain whose meanings the importers know.
constexpr int kOldestOpset = 7;
constexpr int kNewestOpset = 29;

/// Whether `node` has a meaning that was replaced before the oldest of those versions.
bool is_outdated(const NodeDefinition& node, const Opsets& opsets) {
  const auto opset = opsets.find("");
  return node.domain.empty() && opset != opsets.end() && opset->second < kOldestOpset &&
         changes_between(node.op_type, opset->second, kOldestOpset);
}

/// A walk over all the nodes that a model can reach.
class Survey {
 public:
  explicit Survey(const Model& model) : model_(model) {}

  /// The nodes that use each unsupported operator.
  std::map<std::string, std::vector<std::string>> missing;

  void visit(const Graph& graph, const Opsets& opsets) {
    for (const NodeDefinition& node : graph.nodes) {
      if (model_.custom_operators.contains(qualified_name(node.domain, node.op_type))) continue;
      const std::string key = function_key(node.domain, node.op_type, node.overload);
      if (model_.functions.contains(key)) {
        visit_function(key, opsets);
      } else if (!is_supported(node, opsets)) {
        const bool is_old = is_outdated(node, opsets);
        missing[is_old ? str(key, " as it was before opset ", kOldestOpset) : key].push_back(
            describe(node));
      }
      for (const Graph* subgraph : subgraphs(node)) visit(*subgraph, opsets);
    }
  }

 private:
  void visit_function(const std::string& key, const Opsets& outer) {
    if (!visited_.insert(key).second) return;
    const FunctionDefinition& function = model_.functions.at(key);
    Opsets opsets = function.opsets;
    opsets.insert(outer.begin(), outer.end());
    visit(function.body, opsets);
  }

  static bool is_supported(const NodeDefinition& node, const Opsets& opsets) {
    const auto opset = opsets.find(node.domain);
    if (opset == opsets.end()) return false;
    if (node.domain.empty() && opset->second > kNewestOpset) {
      throw Error(str("the model uses opset ", opset->second,
                      ", but the newest that Supple reads is ", kNewestOpset));
    }
    if (is_outdated(node, opsets)) return false;
    return importers().contains(qualified_name(node.domain, node.op_type)) ||
           has_standard_function(node, opset->second);
  }

  const Model& model_;
  std::set<std::string> visited_;
};

}  // namespace

std::map<std::string, std::vector<std::string>> unsupported_operators(const Model& model,
                                                                      const Graph& graph) {
  Survey survey(model);
  survey.visit(graph, model.opsets);
  return std::move(survey.missing);
}

void check_support(const Model& model) {
  std::string list;
  for (const auto& [name, nodes] : unsupported_operators(model, model.graph)) {
    list += str("\n  the operator ", name, ", in ", nodes.front());
    if (nodes.size() > 1) list += str(" and ", nodes.size() - 1, " more");
  }
  for (const std::string& value : model.unsupported_values) list += "\n  " + value;
  if (!list.empty()) throw Error("parts of the model are not supported:" + list);
}

std::vector<std::string> supported_operators() {
  std::set<std::string> names;
  for (const auto& [name, importer] : importers()) names.insert(name);
  for (const std::string& name : standard_function_names()) names.insert(name);
  return {names.begin(), names.end()};
}

}  // namespace supple::importer
