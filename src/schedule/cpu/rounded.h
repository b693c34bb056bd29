#pragma once

#include "schedule/cpu/tile.h"
#include "schedule/kernel.h"

/// Products of quantized weights with a left operand that is rounded to 8 bits. A row of that is a
/// series of *runs*: `format.run` integers, and then their scale and their sum, as float32.
namespace supple::schedule::cpu {

/// Writes `length` floats as such a row.
void round_row(const Kernel& kernel, const GemmFormat& format, const kernel::Pointer& floats,
               const kernel::Pointer& row, const Dim& length);

/// As `make_tile`, for such rows.
Helpers::Helper make_rounded_tile(const GemmFormat& format, const Tile& tile);

}  // namespace supple::schedule::cpu
