#pragma once

#include <functional>
#include <optional>
#include <string>
#include <unordered_map>
#include <vector>

#include "format/program.h"
#include "passes/hints/input_dims.h"

/// The memory that a lowered module takes for its intermediate tensors.
namespace supple::passes {

struct Footprint {
  struct Definition {
    Dim symbol, value;  ///< For a size that only the run knows, the value is the most it can be.
  };
  struct Storage {
    ir::Var allocation;
    std::optional<int64_t> most;  ///< Its bytes at any input that the model accepts.

    const Dim& bytes() const { return allocation->as<ir::AllocStorage>()->bytes; }
    bool on_device() const { return allocation->as<ir::AllocStorage>()->on_device; }
  };
  /// Storages that are alive together, in a run that meets the conditions.
  struct Moment {
    std::vector<size_t> storages;
    Shape conditions;
  };

  std::vector<Definition> definitions;  ///< Each uses only earlier ones.
  std::vector<Storage> storages;        ///< Without those that are always outputs.
  std::vector<Moment> moments;
  /// What else takes memory, in words: a loop's later trips, or a sequence. Empty if nothing does.
  std::string uncounted;
  /// Why no number bounds the peak, in words. Empty if one does.
  std::string unbounded;
};

Footprint find_footprint(const ir::Module& module, const InputDims& dims);

/// The most that a bounded module's intermediates take at once, on the host and on a device.
int64_t peak_bytes(const Footprint& memory);

/// The terms of the peak that matter most when each symbol has the size `typical` gives it.
Dim leading_terms(const Footprint& memory, const std::function<int64_t(const Dim&)>& typical);

/// Reserved buffers for all the host's storages, if the peak has a bound. `sites` has their
/// allocations.
std::optional<std::vector<vm::Reservation>> assign_reservations(
    const Footprint& memory, const std::unordered_map<ir::Var, int32_t>& sites);

}  // namespace supple::passes
