#pragma once

#include "codegen/emitter.h"

namespace supple::codegen {

/// `kernel::Dot`, by the target's own instruction where it has one for a vector of this width.
Value* emit_dot(Emitter& e, const kernel::Dot& dot, Value* a, Value* b, Value* c);

}  // namespace supple::codegen
