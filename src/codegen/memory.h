#pragma once

#include "codegen/emitter.h"

/// Loads and stores. Inside a gang, the way that the index changes from lane to lane picks the
/// instructions, and no inactive lane's element is touched.
namespace supple::codegen {

Value* emit_load(Emitter& e, const kernel::Buffer& buffer, const Dim& index);

/// Where lanes share an address, the last one's value stays.
void emit_store(Emitter& e, const kernel::Buffer& buffer, const Dim& index, Value* value);

/// Of the first lane's element.
void emit_prefetch(Emitter& e, const kernel::Buffer& buffer, const Dim& index);

}  // namespace supple::codegen
