#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "supple/dtype.h"

namespace supple::target {

enum class Arch : uint8_t { X86_64, AArch64 };

/// An NVIDIA GPU.
struct Gpu {
  int sm = 80;  ///< The compute capability, times ten.
  /// The multiprocessors of a typical one. It guides the choice of tiles, and limits nothing.
  int64_t processors = 108;
  bool tf32 = false;  ///< Whether float32 products may round their operands to TF32.
};

/// What a machine offers. Schedules read only this, never the name of an instruction set.
struct Target {
  Arch arch = Arch::X86_64;
  /// Instruction-set extensions that kernels may use, from `vm::processor_features`.
  std::vector<std::string> features;
  int vector_bytes = 16;
  int vector_registers = 16;
  int64_t l1_bytes = 32 << 10;
  int64_t l2_bytes = 512 << 10;
  bool keeps_float16 = false;   ///< Whether weights that fit float16 are stored so.
  std::optional<Gpu> gpu = {};  ///< The other fields describe its host.

  /// For the table of micro-kernels and the code generator, which alone know features by name.
  bool has(std::string_view feature) const;
  /// As an executable records it.
  std::string_view arch_name() const;

  /// Elements of `type`, as it is computed, in one vector.
  int lanes(DType type) const {
    return vector_bytes / static_cast<int>(size_of(compute_type(type)));
  }
  /// Columns in one panel of a packed matrix: two vectors. All tilings share this format.
  int panel_width(DType type) const { return 2 * lanes(type); }
};

/// All of `target` that decides what the compiler makes for it, so a cache can have it in its key.
std::string to_string(const Target& target);

/// This processor.
Target host();

/// Reads "cpu", or "cpu:LEVEL" with LEVEL one of x86-64, x86-64-v2, x86-64-v3, x86-64-v4 and
/// aarch64. A suffix ",lanes=N" schedules for vectors of N floats (and, from 16, for 32
/// registers) whatever the level has; LLVM then splits them. The suffixes ",avx512vnni",
/// ",avxvnni", ",avx512bf16" and ",dotprod" add that extension.
///
/// "cuda" or "cuda:sm_NN" is a GPU beside this processor, and "HOST+cuda:sm_NN" beside another.
Target parse(std::string_view text);

/// The levels that an executable for `text` has, the best first. Only "cpu:x86-64-any" has several.
std::vector<Target> levels_of(std::string_view text);

}  // namespace supple::target
