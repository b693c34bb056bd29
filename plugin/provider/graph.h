#pragma once

#include <map>
#include <optional>
#include <set>
#include <string>
#include <vector>

#include "plugin/ort.h"
#include "plugin/provider/given_weights.h"
#include "supple/signature.h"

/// Questions about the graphs that ONNX Runtime offers.
namespace supple::plugin {

using Node = Ort::ConstNode;
using GraphValue = Ort::ConstValueInfo;

/// Nodes that become one executable, each after those that it depends on.
struct Group {
  std::vector<Node> nodes;
  std::vector<GraphValue> inputs;  ///< Without constants.
  std::vector<GraphValue> outputs;
};

/// What a group cannot see of its graph. The body of a Loop or an If has no inputs or outputs here,
/// since the user meets none of them.
struct Surroundings {
  Surroundings() = default;
  explicit Surroundings(const Ort::ConstGraph& graph);

  /// ONNX Runtime checks each run against these types.
  std::map<std::string, ValueType> inputs;
  std::set<std::string> outputs;
  std::set<std::string> final_outputs;  ///< Those that no node reads.
  std::set<std::string> shapes;         ///< The values that come from shapes and constants alone.
  bool is_split = true;  ///< Whether more than one group or engine computes the graph.
};

/// Nothing, if the type is unknown or Supple lacks it.
std::optional<ValueType> type_of(const GraphValue& value);

/// Without the optional values that are left out.
std::vector<GraphValue> present(std::vector<GraphValue> values);

/// The inputs of `node`, and the outer values that its bodies use.
std::vector<GraphValue> reads(const Node& node);

/// "node 'sum' (Add)".
std::string describe(const Node& node);

/// Why `node` need not even be shown to the compiler: an operator, a type, an attribute or a
/// constant that Supple cannot have, in it or in its bodies. Empty if there is none.
std::string plain_refusal(const Node& node, GivenWeights& weights);

}  // namespace supple::plugin
