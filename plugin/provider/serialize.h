#pragma once

#include <map>
#include <string>

#include "plugin/provider/graph.h"
#include "supple/value.h"

namespace supple::plugin {

/// An ONNX model whose weights stay in ONNX Runtime's memory. It lives no longer than its graph.
struct SerializedModel {
  std::string bytes;
  std::map<std::string, Tensor> initializers;
};

/// `group`, which is part of `graph`, as a model of its own.
SerializedModel serialize(const Ort::ConstGraph& graph, const Group& group,
                          const Surroundings& surroundings);

}  // namespace supple::plugin
