#include "plugin/provider/partition.h"

#include <algorithm>
#include <set>

#include "supple/error.h"

namespace supple::plugin {
namespace {

/// A plugin can neither make ONNX Runtime's sequences and optionals nor read them in place.
bool can_cross(const GraphValue& value) {
  const std::optional<ValueType> type = type_of(value);
  return type && type->kind == ValueType::Kind::Tensor;
}

bool contains(const std::vector<GraphValue>& values, const std::string& name) {
  return std::ranges::any_of(values,
                             [&](const GraphValue& each) { return each.GetName() == name; });
}

class Partitioner {
 public:
  Partitioner(const Ort::ConstGraph& graph, Host& host, const Survey& survey)
      : passes_captures_(host.passes_captures), survey_(survey) {
    for (const GraphValue& value : graph.GetOutputs()) outputs_.insert(value.GetName());
    for (const Node& node : graph.GetNodes()) {
      for (const GraphValue& value : reads(node))
        readers_[value.GetName()].push_back(nodes_.size());
      for (const GraphValue& value : present(node.GetOutputs()))
        producers_[value.GetName()] = nodes_.size();
      nodes_.push_back({node, plain_refusal(node, host.weights)});
    }
  }

  /// Refusing a node changes the groups and what crosses between them, which may refuse others.
  Partition run() {
    Partition result;
    do {
      has_changed_ = false;
      result.groups.clear();
      const std::map<int, Members> levels = assign_levels();
      for (const auto& [level, members] : levels) result.groups.push_back(group_of(members));
      auto group = result.groups.begin();
      for (const auto& [level, members] : levels) {
        if (!has_changed_ && surveyed_.insert(members).second) survey(members, *group);
        ++group;
      }
    } while (has_changed_);
    std::erase_if(result.groups, [](const Group& group) { return group.outputs.empty(); });
    for (const Entry& entry : nodes_) {
      if (!entry.is_claimed()) result.refusals.push_back(entry.refusal);
    }
    return result;
  }

 private:
  using Members = std::vector<size_t>;

  struct Entry {
    Node node;
    std::string refusal;
    int level = 0;

    bool is_claimed() const { return refusal.empty(); }
  };

  /// A level counts, along the worst path to the outputs, the steps from a refused node to a
  /// claimed one. So no path leaves a level's claimed nodes and comes back. Counting from the end
  /// keeps what is made of constants, such as dequantized weights, in the group that first needs
  /// it.
  std::map<int, Members> assign_levels() {
    for (size_t number = nodes_.size(); number-- > 0;) {
      Entry& entry = nodes_[number];
      entry.level = 0;
      for (const GraphValue& value : present(entry.node.GetOutputs())) {
        for (const size_t reader : readers_[value.GetName()]) {
          const int step = !entry.is_claimed() && nodes_[reader].is_claimed() ? 1 : 0;
          entry.level = std::max(entry.level, nodes_[reader].level + step);
        }
      }
    }
    std::map<int, Members> levels;
    for (size_t number = 0; number < nodes_.size(); ++number) {
      if (nodes_[number].is_claimed()) levels[nodes_[number].level].push_back(number);
    }
    return levels;
  }

  /// Also refuses the members with a value that cannot enter or leave.
  Group group_of(const Members& members) {
    const auto is_member = [&](size_t node) { return std::ranges::binary_search(members, node); };
    Group group;
    std::set<std::string> inputs;
    for (const size_t number : members) {
      const Node node = group.nodes.emplace_back(nodes_[number].node);
      for (const GraphValue& value : reads(node)) {
        const std::string name = value.GetName();
        const bool is_inner = producers_.contains(name) && is_member(producers_[name]);
        if (is_inner || value.IsConstantInitializer()) continue;
        if (inputs.insert(name).second) group.inputs.push_back(value);
        require_crossing(number, value);
        if (!passes_captures_ && std::ranges::none_of(readers_[name], [&](size_t reader) {
              return is_member(reader) && contains(present(nodes_[reader].node.GetInputs()), name);
            })) {
          refuse(number, str(describe(node), ": this ONNX Runtime would not pass it '", name, "'"));
        }
      }
      for (const GraphValue& value : present(node.GetOutputs())) {
        const std::string name = value.GetName();
        if (!outputs_.contains(name) && std::ranges::all_of(readers_[name], is_member)) continue;
        group.outputs.push_back(value);
        require_crossing(number, value);
      }
    }
    return group;
  }

  void require_crossing(size_t node, const GraphValue& value) {
    if (can_cross(value)) return;
    refuse(node, str(describe(nodes_[node].node), ": only tensors pass between the engines, and '",
                     value.GetName(), "' is none"));
  }

  void survey(const Members& members, const Group& group) {
    if (group.outputs.empty()) return;
    try {
      for (const auto& [output, reason] : survey_(group)) refuse(producers_.at(output), reason);
    } catch (const Error& error) {
      for (const size_t node : members) refuse(node, error.what());
    }
  }

  void refuse(size_t node, const std::string& reason) {
    nodes_[node].refusal = reason;
    has_changed_ = true;
  }

  bool passes_captures_;
  const Survey& survey_;
  std::vector<Entry> nodes_;  ///< Each comes after those that it depends on.
  std::map<std::string, size_t> producers_;
  std::map<std::string, Members> readers_;
  std::set<std::string> outputs_;
  std::set<Members> surveyed_;
  bool has_changed_ = false;
};

}  // namespace

Partition partition(const Ort::ConstGraph& graph, Host& host, const Survey& survey) {
  return Partitioner(graph, host, survey).run();
}

bool waits_for_parent(const Ort::ConstGraph& graph, Host& host) {
  const Node parent = graph.GetParentNode();
  if (parent == nullptr || !plain_refusal(parent, host.weights).empty()) return false;
  return host.passes_captures ||
         std::ranges::all_of(parent.GetImplicitInputs(),
                             [](const GraphValue& value) { return value.IsConstantInitializer(); });
}

}  // namespace supple::plugin
