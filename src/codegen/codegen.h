#pragma once

#include <span>
#include <string>

#include "kernel/stmt.h"
#include "target/target.h"

namespace supple::codegen {

struct Library {
  std::string image;     ///< An ELF shared object that exports each kernel under its name.
  std::string assembly;  ///< Empty unless asked for.
  std::string ptx;       ///< One module with the entries that the kernels launch, if there are any.
};

/// Compiles and links `kernels`, with the helpers that they call. Each follows format/abi.h.
Library build_library(std::span<const kernel::Function> kernels, const target::Target& target,
                      bool with_assembly = false);

}  // namespace supple::codegen
