#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <unordered_map>
#include <vector>

#include "format/abi.h"
#include "supple/vm.h"
#include "vm/cuda/module.h"
#include "vm/cuda/pool.h"
#include "vm/cuda/row_copier.h"
#include "vm/cuda/staging.h"
#include "vm/memory/heap.h"

namespace supple::vm::cuda {

/// A GPU as one run at a time uses it: a stream, its memory, and what it still needs of the host.
/// Work is only queued, and the host goes on until it calls `wait`. The caller owns each register
/// that it is given, and calls the functions below `run` only within it.
class Device {
 public:
  /// What it is given must outlive it. It becomes the device of `heap`.
  Device(const Module& module, const Program& program, Heap& heap, const VMOptions& options);

  int number() const { return module_.context().number(); }
  /// Whether outputs go to the caller on the device.
  bool keeps_outputs() const { return keeps_outputs_; }
  Pool& pool() { return pool_; }
  RowCopier& row_copier() { return row_copier_; }
  void trim();

  /// Calls `work`, and waits for all that it has queued, also if it throws. A check that has failed
  /// on the device is thrown in preference to an `Error` of `work`, which it may have caused.
  /// `state_bytes` count towards the memory limit. Once all that is over it calls `conclude`. If
  /// anything throws, what `row_copier` has overwritten is restored.
  void run(int64_t state_bytes, const std::function<void()>& work,
           const std::function<void()>& conclude);

  /// Returns once the stream is idle. Throws `Error` if a check has failed meanwhile.
  void wait();

  Register constant(int32_t number);
  Register make_storage(int64_t bytes, AllocationHint* hint = nullptr);
  /// The first `bytes` of `buffer` where a kernel can read them: a copy, unless they are there.
  Register to_device(Register buffer, int64_t bytes);
  /// The same for the host, which has to wait for a copy.
  Register to_host(Register buffer, int64_t bytes);

  /// Queues a copy of `from`, which may be in either memory, to the device's.
  void copy(std::byte* to, Register from, int64_t bytes);
  /// The same for `rows` of `width` bytes, which lie `pitch` apart at the destination.
  void copy_rows(std::byte* to, Register from, int64_t rows, int64_t width, int64_t pitch);
  /// Queues a copy from the host's memory, which is read at once.
  void copy_in(std::byte* to, std::span<const std::byte> from);
  /// Queues a copy to the host's memory.
  void copy_out(const std::shared_ptr<std::byte>& to, const std::byte* from, int64_t bytes);

  /// Starts a kernel call, whose check c fails with `site` + c. The last call's scratch is
  /// released.
  void begin_call(int32_t site);
  /// The services of `vm::Context`, which throw here.
  void launch(const char* name, std::span<const int64_t, 3> grid, int64_t threads,
              int64_t shared_bytes, std::span<const int64_t> arguments);
  std::byte* scratch(int64_t bytes);
  std::byte* counters() const { return failure_.get() + sizeof(DeviceFailure); }

 private:
  struct Entry {
    CUfunc_st* handle = nullptr;
    int64_t shared_bytes = -1;
  };

  Device(const Module& module, const Program& program, Heap& heap, const VMOptions& options,
         const Current& current);

  void refuse_capture() const;
  /// Calls `work` and then `wait`, also if it throws.
  void finish(const std::function<void()>& work);
  void clear_failure();
  void release_scratch();

  const Module& module_;
  const Program& program_;
  Heap& heap_;
  bool keeps_outputs_;
  std::optional<int64_t> limit_;
  bool is_hosts_stream_;
  std::shared_ptr<CUstream_st> stream_;
  std::shared_ptr<CUevent_st> batch_end_;
  Staging staging_;
  std::shared_ptr<std::byte> failure_;  ///< The counters follow it.
  std::shared_ptr<std::byte> fetched_failure_;
  Pool pool_;
  RowCopier row_copier_;
  std::unordered_map<const char*, Entry> entries_;

  // What the stream has been given since the last wait.
  bool is_busy_ = false;
  bool has_launched_ = false;
  int64_t calls_ = 0;
  HeldList sources_;
  std::vector<std::shared_ptr<std::byte>> destinations_;

  int64_t tag_ = 0;
  std::vector<MemoryBlock> scratch_;
  std::vector<void*> parameters_;
};

}  // namespace supple::vm::cuda
