#include "onnx/reader/prune.h"

#include <onnx/onnx_pb.h>

#include <algorithm>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "onnx/model.h"
#include "onnx/reader/tensors.h"

namespace supple::importer {
namespace {

using google::protobuf::RepeatedPtrField;
using Nodes = RepeatedPtrField<onnx::NodeProto>;

/// Keeps the entries of `list` whose position passes `test`.
template <typename T, typename Test>
void keep_where(RepeatedPtrField<T>& list, const Test& test) {
  int kept = 0;
  for (int i = 0; i < list.size(); ++i) {
    if (test(i)) list.SwapElements(kept++, i);
  }
  list.DeleteSubrange(kept, list.size() - kept);
}

/// Prunes a subgraph, and gives the names that it then takes from the graphs around it.
Names prune_subgraph(onnx::GraphProto& graph) {
  Names used = prune(graph);
  for (const auto& input : graph.input()) used.erase(input.name());
  for (const auto& tensor : graph.initializer()) used.erase(tensor.name());
  for (const auto& tensor : graph.sparse_initializer()) used.erase(tensor.values().name());
  for (const auto& node : graph.node()) {
    for (const std::string& name : node.output()) used.erase(name);
  }
  return used;
}

/// Keeps the nodes that the values `pending` depend on. Gives all names that are then in use.
Names keep_producers(Nodes& nodes, std::vector<std::string> pending) {
  std::unordered_multimap<std::string_view, int> producers;
  for (int i = 0; i < nodes.size(); ++i) {
    for (const std::string& name : nodes[i].output()) producers.emplace(name, i);
  }
  Names used;
  std::vector<bool> is_live(nodes.size());
  while (!pending.empty()) {
    const auto [name, is_new] = used.insert(std::move(pending.back()));
    pending.pop_back();
    if (!is_new || name->empty()) continue;
    for (auto [producer, end] = producers.equal_range(*name); producer != end; ++producer) {
      if (is_live[producer->second]) continue;
      is_live[producer->second] = true;
      onnx::NodeProto& node = nodes[producer->second];
      pending.insert(pending.end(), node.input().begin(), node.input().end());
      for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
        if (!attribute.has_g()) continue;
        const Names captured = prune_subgraph(*attribute.mutable_g());
        pending.insert(pending.end(), captured.begin(), captured.end());
      }
    }
  }
  keep_where(nodes, [&](int i) { return is_live[i]; });
  return used;
}

/// Takes the outputs that are not `used` from an If and its branches. Says whether there were any.
bool drop_branch_outputs(onnx::NodeProto& node, const Names& used) {
  if (node.op_type() != "If" || !node.domain().empty()) return false;
  const auto is_used = [&](int i) { return used.contains(node.output(i)); };
  const auto is_branch = [&](const onnx::AttributeProto& attribute) {
    return attribute.g().output_size() == node.output_size();
  };
  if (!std::ranges::all_of(node.attribute(), is_branch)) return false;
  for (onnx::AttributeProto& attribute : *node.mutable_attribute()) {
    keep_where(*attribute.mutable_g()->mutable_output(), is_used);
  }
  const int count = node.output_size();
  keep_where(*node.mutable_output(), is_used);
  return node.output_size() < count;
}

Names prune_nodes(Nodes& nodes, const std::vector<std::string>& outputs) {
  Names used = keep_producers(nodes, outputs);
  bool has_dropped = false;
  for (onnx::NodeProto& node : nodes) has_dropped |= drop_branch_outputs(node, used);
  return has_dropped ? keep_producers(nodes, outputs) : used;
}

bool is_supported(const onnx::TensorProto& tensor) {
  try {
    element_type(tensor.data_type());
    return true;
  } catch (const Unsupported&) {
    return false;
  }
}

bool has_input(const onnx::GraphProto& graph, const std::string& name) {
  return std::ranges::any_of(graph.input(),
                             [&](const auto& input) { return input.name() == name; });
}

}  // namespace

Names prune(onnx::GraphProto& graph) {
  std::vector<std::string> outputs;
  for (const auto& output : graph.output()) outputs.push_back(output.name());
  Names used = prune_nodes(*graph.mutable_node(), outputs);
  keep_where(*graph.mutable_initializer(), [&](int i) {
    const onnx::TensorProto& tensor = graph.initializer(i);
    return used.contains(tensor.name()) || keep_as_input(graph, tensor);
  });
  keep_where(*graph.mutable_sparse_initializer(), [&](int i) {
    const onnx::TensorProto& values = graph.sparse_initializer(i).values();
    return used.contains(values.name()) || keep_as_input(graph, values);
  });
  return used;
}

void prune(onnx::FunctionProto& function) {
  prune_nodes(*function.mutable_node(), {function.output().begin(), function.output().end()});
}

bool keep_as_input(onnx::GraphProto& graph, const onnx::TensorProto& initializer) {
  if (is_supported(initializer)) return has_input(graph, initializer.name());
  keep_where(*graph.mutable_input(),
             [&](int i) { return graph.input(i).name() != initializer.name(); });
  return false;
}

}  // namespace supple::importer
