#pragma once

#include <cstdint>
#include <vector>

#include "format/program.h"

namespace supple::vm {

/// For each instruction of the entry function: the number of the output that is sure to start at
/// the storage which it allocates, or -1. That storage can be the caller's buffer.
std::vector<int32_t> find_output_allocations(const Program& program);

}  // namespace supple::vm
