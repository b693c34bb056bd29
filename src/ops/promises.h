#pragma once

#include "ops/definition.h"

namespace supple::ops {

/// What `op` needs beyond the checks of its shape function, which has accepted this use. Callers of
/// ops.h make sure of it by construction; a program in the text form is checked for it.
std::vector<ir::Check> promises(const ir::Operator& op, Types operands,
                                const Attributes& attributes);

}  // namespace supple::ops
