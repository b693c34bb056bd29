#pragma once

#include <ostream>

#include "ir/ir.h"
#include "ir/text/cursor.h"

/// The elements of constants, as "{1, 2}". They read back bit for bit.
namespace supple::ir::text {

/// Prints "{...}" where there are more than `limit`.
void print_elements(std::ostream& out, const Node& constant, const vm::StringTable& strings,
                    int64_t limit);

/// Reads a constant of `type`, whose dims are numbers. A single element fills the whole tensor.
Var read_elements(Cursor& cursor, const TensorType& type, vm::StringTable& strings);

}  // namespace supple::ir::text
