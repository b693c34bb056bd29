#pragma once

#include <map>
#include <string>
#include <vector>

#include "supple/value.h"
#include "vm/host/carried_state.h"

/// Memory that the caller provides for outputs.
namespace supple::vm {

/// The buffer for each output, or null; nothing at all if `buffers` is empty. Throws `Error` for
/// one that cannot serve its output, or that overlaps an input or another buffer.
std::vector<const Tensor*> match_buffers(const Program& program,
                                         const std::map<std::string, Tensor>& buffers,
                                         const std::map<std::string, Value>& inputs,
                                         const CarriedState& state, std::span<CacheUse> caches);

}  // namespace supple::vm
