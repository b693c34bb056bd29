#pragma once

#include "onnx/node.h"

namespace supple::importer {

/// `x` as `type`, by Cast's rules and the node's attributes saturate and round_mode.
Tensor convert(const Node& node, const Tensor& x, DType type);

/// The whole number that is nearest to the float `x`. A tie goes away from zero.
Tensor round_half_away(const Tensor& x);

}  // namespace supple::importer
