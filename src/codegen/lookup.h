#pragma once

#include "codegen/emitter.h"

namespace supple::codegen {

/// The bytes of `table`, which has 256, at the vector of `bytes`. They are picked from registers,
/// which is much faster than a gather. Null if the target or the width does not suit that.
Value* emit_lookup(Emitter& e, const kernel::Buffer& table, Value* bytes);

}  // namespace supple::codegen
