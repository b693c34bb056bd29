#pragma once

#include <cstdint>
#include <span>
#include <string>

#include "supple/dtype.h"

namespace supple::vm {

/// The size of a dense tensor. Throws `Error` on a negative dim or an overflow.
int64_t byte_size(DType type, std::span<const int64_t> shape);

/// Generated code relies on this bound for every axis, also where another one is empty.
inline constexpr int64_t kLongestAxis = int64_t{1} << 46;

/// As "float32[2, 3]".
std::string describe(DType type, std::span<const int64_t> shape);

}  // namespace supple::vm
