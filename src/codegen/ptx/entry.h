#pragma once

#include <span>

#include "codegen/emitter.h"
#include "kernel/gpu.h"

/// Both ends of a launch. An entry's parameters are its buffers, its scalars, the reciprocals of
/// its divisors, and the two that format/abi.h describes.
namespace supple::codegen::ptx {

/// The host's end.
void emit_launch(Emitter& e, const kernel::gpu::Launch& launch);

/// Adds the entry of `launch` to a module for the GPU.
void emit_entry(llvm::Module& module, const target::Target& target,
                const kernel::gpu::Launch& launch);

/// Writes the failure record, unless another thread has.
void emit_failure(Emitter& e, int check, std::span<Value* const> values);

}  // namespace supple::codegen::ptx
