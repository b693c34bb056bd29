#pragma once

#include <cstddef>

#include "kernel/expr.h"

namespace supple::kernel {

/// `value`, of type `from`, converted to `to` as `Cast` converts.
Scalar convert(Scalar value, DType from, DType to);

/// `value` converted to `type`. An integer counts as signed, unless `type` is uint64.
Scalar convert(Scalar value, DType type);

/// The element of `type` at `address`.
Scalar read_scalar(DType type, const std::byte* address);

/// Writes `value` at `address`, converted to `type` as `Cast` converts.
void write_scalar(DType type, std::byte* address, Scalar value);

}  // namespace supple::kernel
