#pragma once

#include "kernel/expr.h"

namespace supple::kernel {

/// cast(x, to) in simpler steps, if either type is only stored; otherwise no expression.
///
/// A stored float goes through float32, and only that step becomes bit operations. So a back end
/// that expands until nothing is left may first take the steps that it has an instruction for.
Expr expand_cast(const Expr& x, DType to);

}  // namespace supple::kernel
