#pragma once

#include "passes/values.h"

namespace supple::passes {

/// `weights` as a softmax in float32, but for conversions between floats. That is what
/// `nn::softmax` builds, and what a model that writes one out comes to. The caller checks the axes
/// of its reductions.
std::optional<ir::Softmax> as_softmax(const Var& weights);

}  // namespace supple::passes
