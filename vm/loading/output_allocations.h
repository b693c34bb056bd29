#pragma once

#include <cstdint>
#include <optional>
#include <vector>

#include "format/program.h"

namespace supple::vm {

/// An instruction of the entry function that allocates storage, at which an output is sure to
/// start. That storage can be the caller's buffer.
struct OutputAllocation {
  size_t position;
  int32_t output;
  /// The instruction that gives the output its shape, unless a slot may change between the two.
  std::optional<size_t> shaping;
};

std::vector<OutputAllocation> find_output_allocations(const Program& program);

}  // namespace supple::vm
