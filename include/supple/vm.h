#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <memory_resource>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "supple/custom_operator.h"
#include "supple/error.h"
#include "supple/executable.h"
#include "supple/export.h"
#include "supple/value.h"

namespace supple {

/// A run was stopped by `VM::cancel` or by its `should_stop`, or a compilation by its own.
class SUPPLE_API Cancelled : public Error {
 public:
  using Error::Error;
};

/// A run was stopped by its deadline.
class SUPPLE_API DeadlineExceeded : public Error {
 public:
  using Error::Error;
};

/// The system, the host's allocator or the memory limit refused memory.
class SUPPLE_API OutOfMemory : public Error {
 public:
  using Error::Error;
};

enum class Mode : uint8_t {
  /// Each request is spread over the VM's threads, and requests take turns.
  Latency,
  /// Each request runs wholly on its caller's thread. Requests run side by side, each with pooled
  /// memory of its own, and share no lock.
  Throughput,
};

/// A host's thread pool. It calls `task(i)` once for each 0 <= i < `count`, and returns when all
/// have returned. Any threads may do so, the calling one too, in any order, together or one after
/// another: tasks take over each other's work, never wait for each other, and do not throw.
using ParallelFor = std::function<void(int count, const std::function<void(int)>& task)>;

struct VMOptions {
  /// How many threads compute a request, the caller's among them. 0 means one for each processor
  /// that the affinity mask, the container's quota and pinning leave. They start when a kernel
  /// first needs them, and sleep when idle.
  int threads = 0;
  /// Ends every buffer at a guard page and fills it with 0xFF bytes first. Slow; for finding
  /// faults.
  bool checked = false;
  /// Records the time of each kernel call, for `VM::profile`.
  bool profile = false;
  Mode mode = Mode::Latency;
  /// Keeps the computing threads on the first so many cores of the affinity mask; 0 means no such
  /// bound. The caller's thread is kept there while it runs a request.
  int pin_cores = 0;
  /// Keeps them on the first hardware thread of each core.
  bool pin_one_per_core = false;
  /// Replaces the VM's own threads, so that it starts none. `threads` bounds its `count`.
  ParallelFor parallel_for = {};
  /// Where tensors, scratch and frames get their memory, in blocks that the VM pools. It must be
  /// thread-safe, and it lives until the VM and all of its outputs are gone.
  std::shared_ptr<std::pmr::memory_resource> allocator = {};
  /// The most bytes that the VM holds, or in throughput mode each request; 0 means no limit. It
  /// covers intermediates, scratch, frames, state, pooled memory and outputs until they are
  /// returned, but not weights.
  int64_t memory_limit = 0;
  /// For an input's name, that of the output which becomes that input of the next run. Such an
  /// output stays in the VM, where a key/value cache grows in place. An input that `run` is given
  /// overrides its state.
  std::map<std::string, std::string> state = {};

  // The next three are for an executable that was compiled for CUDA. `memory_limit` then holds for
  // the host's memory and for the device's, each, and state stays on the device.

  /// The number of the CUDA device.
  int device = 0;
  /// A CUstream of that device's primary context, which gets all the work and must outlive the VM.
  /// Without one the VM makes its own, which follows the default stream.
  void* stream = nullptr;
  /// Leaves the outputs on the device. They are complete when `run` returns, all the same.
  bool device_outputs = false;

  /// The operators that the executable leaves to the host, on any target. Others are ignored.
  std::vector<CustomOperator> custom_operators = {};

  /// Takes the host's memory for intermediate tensors at once, and keeps it: in throughput mode,
  /// for each request that runs beside others. The executable needs bounds on all of its dims.
  bool reserve = false;

  /// The most requests that run side by side, each with pooled memory and `threads` of its own. 0
  /// means one, or in throughput mode 512. With more than one, the VM takes no state or profile.
  int concurrent_runs = 0;

  /// The seed of the random operators that have none. Without it they use the system's entropy.
  std::optional<int64_t> seed = {};
  /// Each random operator draws from a series of its own, so two with one seed give the same
  /// numbers, as in ONNX Runtime. Otherwise all draw from one.
  bool series_per_node = false;
};

/// What applies to one run. A run stops between two kernels, or while it waits for its turn.
struct RunOptions {
  /// For an output's name, the caller's memory that receives it: a tensor of its element type, with
  /// at least as many elements. The output is then the start of that memory, in its own shape.
  /// Buffers must not overlap inputs or each other, except that a key/value cache's past may start
  /// the buffer of its present. A run may write to all of a buffer, also when it fails, but it then
  /// leaves such a past as it was.
  std::map<std::string, Tensor> buffers = {};
  std::optional<std::chrono::steady_clock::time_point> deadline = {};
  /// Asked on the caller's thread, at the start and then every few milliseconds. True cancels the
  /// run, and what it throws ends the run too.
  std::function<bool()> should_stop = {};
  /// Gives back the pooled memory that served the run, when that ends. It waits for no other run.
  bool trim = false;
  /// For a host that can provide an output's memory only once it knows the shape. It is asked on
  /// the caller's thread, with the output's position, and gives a buffer or nothing. It is not
  /// asked for an output whose shape the run learns too late, and its buffer is left unused if that
  /// overlaps what `buffers` may not. So see where the result lies. What it throws ends the run.
  std::function<std::optional<Tensor>(size_t output, std::span<const int64_t> shape)> buffer_for =
      {};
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

/// Runs an executable, with threads and pooled memory of its own. VMs share their executable's
/// weights and code. Any thread may call a VM at any time, except to move or destroy it. It works
/// in a forked child, also if another thread was running it at the fork.
class SUPPLE_API VM {
 public:
  /// Throws `Error` if the executable needs features that this processor lacks, or if the options
  /// contradict each other or the model.
  explicit VM(std::shared_ptr<const Executable> executable, const VMOptions& options = {});
  VM(VM&&) noexcept;
  VM& operator=(VM&&) noexcept;
  ~VM();

  /// Returns the outputs in the signature's order, with an empty optional in place of each that
  /// stays as state. An input with a default, with state or of optional type may be left out.
  /// Inputs are only read, and only during the call. Outputs belong to the caller: unless they have
  /// a buffer, they are aligned to 64 bytes, overlap nothing, and outlive the VM and the
  /// executable. Every failure throws `Error`, and leaves the VM usable and its state as it was.
  std::vector<Value> run(const std::map<std::string, Value>& inputs);
  std::vector<Value> run(const std::map<std::string, Value>& inputs, const RunOptions& options);

  /// Makes the runs that have been called and have not ended throw `Cancelled`. Later ones are not
  /// affected. It does not wait, and is safe in a signal handler.
  void cancel();

  const Signature& signature() const;
  /// How many threads compute a request.
  int threads() const;
  /// The number of the CUDA device, if the executable runs on one.
  std::optional<int> device() const;

  // The functions below wait for runs in progress.

  /// A copy of what the last run left for `input`; an empty optional if there has been none since
  /// the start or the last reset. Throws `Error` unless the input is bound to an output.
  Value state(const std::string& input) const;
  void reset_state();
  /// Cuts the state of each of `inputs` back to its first `length` positions along `axis`, which
  /// counts from the end when negative. No inputs stand for all that are bound. That copies nothing
  /// of a key/value cache. If one has no such prefix, it throws `Error` and changes none.
  void truncate_state(int64_t length, int64_t axis = -2,
                      const std::vector<std::string>& inputs = {});

  /// Gives pooled memory back to the system, or to the host's allocator. State stays.
  void trim();
  /// The memory that the VM holds, as `memory_limit` counts it: the host's and the device's
  /// together.
  int64_t held_bytes() const;

  /// Describes the last run. Throws `Error` unless the VM was made with the `profile` option.
  Profile profile() const;

 private:
  struct State;

  std::unique_ptr<State> state_;
};

}  // namespace supple
