#pragma once

#include <span>
#include <string>
#include <string_view>

#include "target/target.h"

namespace supple::codegen {

/// Whether generated code may call a function of this name in the C library.
bool is_library_function(std::string_view name);

/// Links relocatable ELF files into a shared object. If they call the C library, the result asks
/// for libm.so.6; any other undefined symbol is an internal error. No folder is written to.
std::string link_library(std::span<const std::string> objects, const target::Target& target);

}  // namespace supple::codegen
