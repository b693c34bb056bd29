#pragma once

#include "format/program.h"

namespace supple::vm {

/// Throws `Error` unless every index is in range, control never runs off the end of a function,
/// and calls have as many operands as their callees. What a register holds is not checked here.
void verify(const Program& program);

}  // namespace supple::vm
