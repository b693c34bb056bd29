#pragma once

#include "onnx/node.h"

namespace supple::importer {

/// `x` as `type`, by Cast's rules and the node's attributes saturate and round_mode.
Tensor convert(const Node& node, const Tensor& x, DType type);

}  // namespace supple::importer
