#pragma once

#include <array>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

/// The processors that native code can be for. The compiler picks features from this one list, and
/// the VM checks an executable's against it.
namespace supple::vm {

inline constexpr std::string_view kX86Arch = "x86-64";
inline constexpr std::string_view kArmArch = "aarch64";
#ifdef __x86_64__
inline constexpr std::string_view kHostArch = kX86Arch;
#else
inline constexpr std::string_view kHostArch = kArmArch;
#endif

inline constexpr auto kX86Levels =
    std::to_array<std::string_view>({"x86-64", "x86-64-v2", "x86-64-v3", "x86-64-v4"});

/// An extension of an instruction set.
struct ProcessorFeature {
  std::string_view name;  ///< In LLVM's spelling.
  /// Whether this processor has it, and the operating system saves the registers that it uses.
  bool is_present;
  /// The first level of the x86-64 ABI at which kernels use it; 0 if no level brings it.
  int level = 0;
  /// Set for one that no level brings and that micro-kernels may use: the feature that it builds
  /// on.
  std::string_view extends = {};
};

/// Of all architectures. Executables list theirs in this order.
std::vector<ProcessorFeature> processor_features();

/// Nothing if this version does not know `name`.
std::optional<ProcessorFeature> find_feature(std::string_view name);

/// As the option `target` spells it: "cpu:x86-64-v3,avxvnni".
std::string level_name(std::string_view arch, std::span<const std::string> features);

/// Those that this processor lacks, with commas between. One that this version does not know
/// counts as missing.
std::string missing_features(std::span<const std::string> features);

/// Throws `Error`, naming what is missing, unless this processor runs code for `arch` with
/// `features`.
void require_processor(std::string_view arch, std::span<const std::string> features);

}  // namespace supple::vm
