#pragma once

#include <cstdint>

/// How the VM and native code call each other. Saved executables depend on all of it.
namespace supple::vm {

inline constexpr int64_t kDeviceCounters = 1024;

/// Services for a kernel. Fields are only ever appended; `size` says how many a VM has.
struct Context {
  /// One step of a parallel loop. `scratch` is the running thread's own, aligned to 64 bytes.
  using Task = void (*)(void* closure, int64_t index, void* scratch);

  int64_t size;     ///< sizeof(Context).
  int64_t threads;  ///< How many threads serve `parallel_for`.
  int64_t status;   ///< 0 until `fail` is called or a service fails.
  /// Runs `task` for 0 <= index < count, and returns when all are done. If the scratch cannot be
  /// allocated, it runs none and sets `status`. A task may start loops, whose tasks may not. Those
  /// have all the threads if the task is the only one, and otherwise its own, as `threads` then
  /// says.
  void (*parallel_for)(Context* context, Task task, void* closure, int64_t count,
                       int64_t scratch_bytes);
  /// Records a failed check and the values for its message. The first one counts. Any thread of
  /// a parallel loop may call it.
  void (*fail)(Context* context, int64_t check, const int64_t* values, int64_t count);
  /// Queues the entry `name` of the executable's PTX module, for `grid` blocks of `threads`
  /// threads with `shared_bytes` of dynamic shared memory each. Its parameters, of 64 bits each,
  /// are the `count` arguments, then the address of a `DeviceFailure` and a tag for this call. An
  /// empty grid runs nothing, nor does any launch once `status` is set. `name` must stay in place.
  void (*launch)(Context* context, const char* name, const int64_t* grid, int64_t threads,
                 int64_t shared_bytes, const int64_t* arguments, int64_t count);
  /// The address of uninitialized device memory, aligned to 256 bytes, for the launches of this
  /// kernel call. Each request gets its own. If there is none, it gives 0 and sets `status`.
  int64_t (*device_scratch)(Context* context, int64_t bytes);
  /// The address of `kDeviceCounters` uint32 on the device, at which the blocks of a launch meet.
  /// Each request has its own. They are 0, and each launch must leave them so.
  int64_t (*device_counters)(Context* context);
};

/// Where a check that fails on the device is recorded. The thread that swaps `tag` from 0 to its
/// call's tag, atomically, writes the other fields.
struct DeviceFailure {
  static constexpr int64_t kMostValues = 29;

  int64_t tag;
  int64_t check;
  int64_t count;  ///< Of `values`.
  int64_t values[kMostValues];
};

/// `arguments` holds the addresses of the tensors, then the scalars. Returns `context->status`.
/// A shape function is a kernel whose one argument is the address of the frame's slots.
using Kernel = int64_t (*)(const int64_t* arguments, Context* context);

}  // namespace supple::vm
