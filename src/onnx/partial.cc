#include "onnx/partial.h"

#include <algorithm>
#include <set>

#include <utility>
#include "onnx/support.h"

namespace supple::importer {

namespace {

Scope scope_of(const Scope& outer, const Graph& graph, const Values& arguments) {
  Scope scope = outer;
  scope.values = {graph.initializers.begin(), graph.initializers.end()};
  for (size_t i = 0; i < arguments.size(); ++i) scope.values[graph.inputs[i].name] = arguments[i];
  return scope;
}

Graph graph_of(const NodeDefinition& node) {
  Graph alone{.nodes = {node}};
  for (const std::string& name : node.outputs) alone.outputs.push_back({name, {}});
  return alone;
}

/// Imports the one node of `alone`, and adds its outputs to `scope`.
void import_into(Scope& scope, const Graph& alone) {
  const Values values = import_graph(scope, alone, {});
  for (size_t i = 0; i < values.size(); ++i) scope.values[alone.outputs[i].name] = values[i];
}

}  // namespace

Values import_supported(const Scope& outer, Graph& graph, const Values& arguments,
                        Remarks& remarks) {
  Scope scope = scope_of(outer, graph, arguments);
  std::set<std::string> lost;
  std::set<std::string> computed;
  std::vector<ValueInfo> cut;
  for (const NodeDefinition& node : graph.nodes) {
    const Graph alone = graph_of(node);
    const std::vector<std::string> reads = names_used_by(node);
    const auto missing = unsupported_operators(outer.model, alone);
    for (const auto& [what, nodes] : missing)
      std::ranges::copy(nodes, std::back_inserter(remarks.unsupported["the operator " + what]));
    try {
      if (missing.empty() &&
          std::ranges::none_of(reads, [&](auto& name) { return lost.contains(name); })) {
        import_into(scope, alone);
        computed.insert(node.outputs.begin(), node.outputs.end());
        continue;
      }
    } catch (const Unsupported& error) {
      const std::string text = error.what();
      remarks.unsupported[text.substr(describe(node).size() + 2)].push_back(describe(node));
    }
    ++remarks.skipped_nodes;
    lost.insert(node.outputs.begin(), node.outputs.end());
    for (const std::string& name : reads) {
      if (computed.erase(name) > 0 && !scope.values.at(name)->as<ir::Constant>())
        cut.push_back({name, {}});
    }
  }

  std::erase_if(graph.outputs, [&](const ValueInfo& output) { return lost.contains(output.name); });
  for (const ValueInfo& value : cut) {
    if (std::ranges::count(graph.outputs, value.name, &ValueInfo::name) == 0)
      graph.outputs.push_back(value);
  }
  return import_graph(scope, {.outputs = graph.outputs}, {});
}

std::map<std::string, std::string> try_nodes(
    const Scope& outer, const Graph& graph, const Values& arguments,
    const std::function<ir::Var(const std::string&)>& stand_in) {
  Scope scope = scope_of(outer, graph, arguments);
  std::map<std::string, std::string> reasons;
  for (const NodeDefinition& node : graph.nodes) {
    const Graph alone = graph_of(node);
    const auto missing = unsupported_operators(outer.model, alone);
    const auto is_known = [&](auto& name) { return name.empty() || scope.values.contains(name); };
    std::string reason;
    if (!missing.empty()) {
      reason = str(describe(node), ": the operator ", missing.begin()->first, " is not supported");
    } else if (std::ranges::all_of(names_used_by(node), is_known)) {
      try {
        import_into(scope, alone);
        continue;
      } catch (const Error& error) {
        reason = error.what();
      }
    }
    for (const std::string& name : node.outputs) {
      if (name.empty()) continue;
      if (!reason.empty()) reasons[name] = std::exchange(reason, "");
      if (const ir::Var value = stand_in(name)) scope.values[name] = value;
    }
  }
  return reasons;
}

}  // namespace supple::importer
