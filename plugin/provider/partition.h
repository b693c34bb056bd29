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

/// What limits the claims in one session.
struct Host {
  bool passes_captures;  ///< Or it forgets to pass a group the values that only a body reads.
  GivenWeights weights;
};

/// Puts all the nodes of `graph` that Supple can run into the fewest groups.
Partition partition(const Ort::ConstGraph& graph, Host& host, const Survey& survey);

/// Whether `graph` is the body of a node that will be claimed whole. ONNX Runtime offers the
/// bodies first.
bool waits_for_parent(const Ort::ConstGraph& graph, Host& host);

}  // namespace supple::plugin
