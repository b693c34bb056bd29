#pragma once

#include "ir/ir.h"

namespace supple::ir {

/// Throws `Error` unless every value and symbol is bound before its use, and every call, branch
/// and application agrees with its types in element type, rank and constant dims. Symbolic dims
/// may differ in form, since a check can have made them equal.
void verify(const Module& module);

}  // namespace supple::ir
