#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "format/bytecode.h"
#include "format/custom_call.h"
#include "format/derivation.h"
#include "format/packed_matrix.h"
#include "format/string_table.h"
#include "supple/signature.h"

namespace supple::vm {

struct Constant {
  DType type;
  std::vector<int64_t> shape;
  std::shared_ptr<const std::byte> data;  ///< Aligned to 64 bytes.
};

/// A sum of products of a kernel's scalars.
struct Term {
  int64_t coefficient = 0;
  std::vector<int32_t> scalars;  ///< Their positions.
};
using Polynomial = std::vector<Term>;

/// What the kernel call that has `site` does. Only profiles read it.
struct Work {
  int32_t site = 0;
  std::vector<std::string> origins;  ///< The one that does most of the work comes first.
  Polynomial operations, bytes;
  std::string workload;
  Polynomial rows;
};

/// Memory for allocations that are never alive together, large enough for each at any input.
struct Reservation {
  int64_t bytes = 0;
  std::vector<int32_t> sites;  ///< Of the allocations.
};

/// An output that is an input with some positions along `axis` written: a key/value cache.
struct Cache {
  int32_t input = 0, output = 0, axis = 0;
  uint8_t clears = 0;  ///< What follows the new positions becomes zeros.
  uint8_t wraps = 0;   ///< New positions beyond the end go on from the start.
};

/// All that an executable holds for one level of processor.
struct Program {
  std::string arch;                   ///< "x86-64" or "aarch64".
  std::vector<std::string> features;  ///< What the native code needs, in LLVM's spelling.
  Signature signature;
  /// The first is the entry. It takes the inputs and returns a tuple of the outputs, and every
  /// tensor among them carries its shape.
  std::vector<Function> functions;
  std::vector<FailureSite> sites;
  std::vector<Work> work;
  std::vector<Constant> constants;
  std::vector<std::string> kernels;  ///< Symbols of `library`.
  std::string library;               ///< An ELF shared object; empty if there are no kernels.
  std::string ptx;  ///< The module whose entries the kernels launch; empty unless it is for a GPU.
  std::vector<CustomCall> custom_calls;
  std::string report;  ///< JSON for `supple inspect`; may be empty.
  std::optional<std::vector<Reservation>> reservations;  ///< If the peak memory has a bound.
  std::vector<Cache> caches;
  std::vector<Derivation> derivations;
  StringTable strings;                 ///< Constants hold the numbers of these.
  std::vector<PackedMatrix> matrices;  ///< Empty unless the executable has other levels.
};

/// Of the oldest GPU that runs the program: 90 for sm_90.
int64_t capability_needed(const Program& program);

/// The bytecode as text.
std::string disassemble(const Program& program);

}  // namespace supple::vm
