#pragma once

#include <span>
#include <string>
#include <string_view>

namespace supple::vm {

#ifdef __x86_64__
inline constexpr std::string_view kHostArch = "x86-64";
#else
inline constexpr std::string_view kHostArch = "aarch64";
#endif

/// Throws `Error`, naming what is missing, unless this processor runs code for `arch` with
/// `features`. A feature that this version does not know counts as missing.
void require_processor(std::string_view arch, std::span<const std::string> features);

}  // namespace supple::vm
