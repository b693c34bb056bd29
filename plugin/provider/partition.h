#pragma once

#include <functional>
#include <map>
#include <string>
#include <vector>

#include "plugin/provider/graph.h"

namespace supple::plugin {

struct Partition {
  std::vector<Group> groups;
  std::vector<std::string> refusals;  ///< Why each of the other nodes is left to ONNX Runtime.
};

/// The nodes of a group that the compiler refuses: the reason for each, by one of its outputs.
using Survey = std::function<std::map<std::string, std::string>(const Group&)>;

/// Puts all the nodes of `graph` that Supple can run into the fewest groups. Unless
/// `passes_captures`, ONNX Runtime forgets to pass a group the values that only a body reads.
Partition partition(const Ort::ConstGraph& graph, bool passes_captures, const Survey& survey);

/// Whether `graph` is the body of a node that will be claimed whole. ONNX Runtime offers the
/// bodies first.
bool waits_for_parent(const Ort::ConstGraph& graph, bool passes_captures);

}  // namespace supple::plugin
