#pragma once

#include <cstddef>

#include "kernel/expr.h"

namespace supple::kernel {

/// The element of `type` at `address`.
Scalar read_scalar(DType type, const std::byte* address);

/// Writes `value` at `address`, converted to `type` as `Cast` converts.
void write_scalar(DType type, std::byte* address, Scalar value);

}  // namespace supple::kernel
