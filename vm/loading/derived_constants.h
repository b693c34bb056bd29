#pragma once

#include "format/program.h"

namespace supple::vm {

/// Whether the constant with this `number` is the result of a derivation.
bool is_derived(const Program& program, size_t number);

/// Gives those constants their data, if they lack it. Throws `Error` if a derivation does not fit
/// its constants.
void derive_constants(Program& program);

}  // namespace supple::vm
