#pragma once

#include "nn/tensors.h"

namespace supple::nn {

/// x[start:end:step] along each axis. A negative start or end counts from the axis's end, and one
/// that lies outside the axis is moved to its edge.
Tensor strided_slice(const Tensor& x, Shape starts, const Shape& ends, Shape steps);

}  // namespace supple::nn
