#pragma once

#include "nn/tensors.h"

namespace supple::nn {

/// Which of several equal keys is found.
enum class Repeated : uint8_t { First, Last };

/// The position of each element of `x` among the constant `keys`, or their number if it is not
/// there, as uint32. Both hold strings, integers or floats of one type. NaN equals NaN here. The
/// table is made now, and a lookup takes constant time and fuses like any formula.
Tensor position_among(const Tensor& x, const Tensor& keys, Repeated wins);

}  // namespace supple::nn
