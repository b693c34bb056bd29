#pragma once

#include <chrono>
#include <cstdint>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "supple/error.h"
#include "supple/executable.h"
#include "supple/value.h"

namespace supple {

struct VMOptions {
  /// How many threads compute, the caller's among them. 0 means one for each processor in the
  /// affinity mask. They start when a kernel first needs them, and sleep when idle.
  int threads = 0;
  /// Ends every buffer at a guard page and fills it with 0xFF bytes first. Slow; for finding
  /// faults.
  bool checked = false;
  /// Records the time of each kernel call, for `VM::profile`.
  bool profile = false;
};

/// Where the time of one run went.
struct Profile {
  struct Call {
    std::string kernel;
    std::string origin;              ///< The node of the model that takes most of its work.
    std::vector<int64_t> scalars;    ///< Its run-time sizes and strides.
    std::chrono::nanoseconds start;  ///< From the start of the run.
    std::chrono::nanoseconds duration;
    std::vector<std::string> nodes;  ///< All that it computes.
    /// As the model states them, whatever the algorithm: a multiply-add is two.
    double operations = 0;
    double bytes = 0;      ///< Each operand read once and the result written once.
    std::string workload;  ///< Its name in a tuning record; empty if it cannot be tuned.
    int64_t rows = 0;      ///< The size by which a tuning record picks settings.
  };

  std::vector<Call> calls;
  std::chrono::nanoseconds total = {};
  /// The most that intermediate tensors took at once, without the kernels' scratch.
  int64_t peak_bytes = 0;
  /// The largest storage among them: that of a whole arena, where tensors share one.
  int64_t arena_bytes = 0;
};

/// Runs an executable, with threads and pooled memory of its own. Any thread may call a VM, and
/// calls take turns: to run requests side by side, make several VMs of one executable. A VM works
/// in a forked child, unless it was running at the fork.
class VM {
 public:
  /// Throws `Error` if the executable needs features that this processor lacks.
  explicit VM(std::shared_ptr<const Executable> executable, const VMOptions& options = {});
  VM(VM&&) noexcept;
  VM& operator=(VM&&) noexcept;
  ~VM();

  /// Returns the outputs in the signature's order. An input with a default, or of optional type,
  /// may be left out. Inputs are only read, and only during the call. Outputs belong to the caller:
  /// they are aligned to 64 bytes, overlap nothing, and outlive the VM and the executable.
  /// Every failure throws `Error` and leaves the VM usable.
  std::vector<Value> run(const std::map<std::string, Value>& inputs);

  /// Describes the last run. Throws `Error` unless the VM was made with the `profile` option.
  Profile profile() const;

 private:
  struct State;

  std::unique_ptr<State> state_;
};

}  // namespace supple
