#pragma once

#include "kernel/stmt.h"
#include "target/target.h"

namespace llvm {
class Module;
}

namespace supple::codegen {

struct Emitter;

enum class Role : uint8_t {
  Kernel,  ///< Exported, with the signature in format/abi.h.
  Helper,  ///< Visible to the library's other modules. It takes its arguments, then the context.
};

void emit_body(Emitter& e, const kernel::Body& body);

/// Adds `function` to `module`, with the tasks of its parallel loops but without its helpers.
void emit_function(llvm::Module& module, const target::Target& target,
                   const kernel::Function& function, Role role);

}  // namespace supple::codegen
