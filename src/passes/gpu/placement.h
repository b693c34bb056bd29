#pragma once

#include <functional>
#include <unordered_set>

#include "ir/ir.h"

namespace supple::passes {

/// Where the work of a fused module is done.
struct Placement {
  /// The calls of kernels, and the writes of caches, that run on the device.
  std::unordered_set<const ir::Node*> on_device;
  /// The values, parameters among them, that only kernels on the device will read.
  std::unordered_set<const ir::Node*> wanted_on_device;
};

/// Whether `var` calls a custom operator, which reads and writes the host's memory.
bool is_custom_call(const ir::Var& var);

/// Whether `var` writes a cache. The VM does that where the new positions are, reads the starts on
/// the host, and takes the past from either memory.
bool is_cache_write(const ir::Var& var);

Placement choose_places(const ir::Module& module,
                        const std::function<bool(const ir::Function&)>& has_schedule);

}  // namespace supple::passes
