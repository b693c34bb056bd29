#pragma once

#include <memory>
#include <variant>
#include <vector>

#include "kernel/stmt.h"

/// The kernel IR's statements for a GPU.
///
/// A kernel runs on the host and launches *entries*. The body of an entry is what one thread does.
/// It may hold all the usual statements but `Parallel` and `Call`; there, `Lanes` are the few
/// elements that one thread moves at once. A scratch buffer is the shared memory of a block.
namespace supple::kernel::gpu {

inline constexpr int kWarp = 32;
/// The most that a thread moves at once. Every buffer starts at a multiple of it.
inline constexpr int kVectorBytes = 16;

// On the host.

/// Binds `buffer` to uninitialized device memory until the kernel returns.
struct Temporary {
  Buffer buffer;
  Dim elements;
};

/// Binds `buffer` to the VM's `vm::kDeviceCounters`, which only `Arrive` may touch.
struct Counters {
  Buffer buffer;
};

/// Buffers may overlap, if barriers keep their uses apart.
struct Shared {
  Buffer buffer;
  int64_t offset;  ///< In bytes.
};

/// Queues `entry` for 0 <= block < blocks and 0 <= thread < threads. The entry's buffers and
/// scalars are the host's own.
struct Launch {
  Function entry;
  Dim block, blocks;
  Dim thread;
  int threads;
  std::vector<Shared> shared;
  int64_t shared_bytes = 0;
  /// So many blocks must fit the registers of a multiprocessor.
  int least_resident = 1;
  /// What the entry divides by that the host knows. It passes their reciprocals.
  Shape divisors;
};

/// Sets the buffers and scalars of the entry, and the divisors, from what its body uses.
void find_arguments(Launch& launch);

// In an entry.

/// Waits for all threads of the block, and shows each what the others have stored.
struct Barrier {};
/// Combines `variable` among each `width` neighbouring threads, a power of two up to a warp. All of
/// them get the result. The whole warp must take part.
struct AcrossThreads {
  BinaryOp op;
  Variable variable;
  int width;
};
/// Replaces each lane of a float32 `variable` by its exponential, in two instructions. The error
/// grows to about 2 + |x| units in the last place, which suits the weights of a softmax.
struct QuickExp {
  Variable variable;
};
/// Raises an int64 element to `value`, atomically.
struct Raise {
  Pointer element;
  Dim value;
};

/// Counts this thread as one of `count`, and gives the uint32 `earlier` the number of those before
/// it. It then sees all that they had seen. The last one leaves the counter at 0 again.
struct Arrive {
  Pointer counter;
  Dim count;
  Variable earlier;
};

/// Starts copying one aligned vector from a tensor to shared memory. Unless `is_real`, it reads
/// nothing, so that `from` may lie outside the tensor, and writes zeros.
struct Copy {
  Pointer to, from;
  Dim is_real;
};
/// Makes a group of the copies that this thread has started since the last one.
struct CommitCopies {};
/// Waits for all but the `pending` latest groups of this thread.
struct AwaitCopies {
  int pending;
};

/// A warp loads four 8 x 8 matrices of 16-bit elements from shared memory: thread 8 m + r points to
/// row r of matrix m. In the 32-bit `pairs[m]`, thread t receives columns 2 (t % 4) and the next of
/// row t / 4, of the matrix or of its transpose.
struct LoadMatrices {
  std::vector<Variable> pairs;
  Pointer row;
  bool transposed;
};
/// A warp adds a product to 16 x 8 float32 `sums`, on tensor cores. The operands are pairs of
/// float16 or bfloat16 with a depth of 16, or else float32 with a depth of 8, which are rounded to
/// TF32. Threads hold their parts as PTX's `mma` has it: four sums, four of `a` and two of `b`.
struct MultiplyMatrices {
  DType type;
  std::vector<Variable> sums, a, b;
};

struct Step {
  std::variant<Temporary, Counters, Launch, Barrier, AcrossThreads, QuickExp, Raise, Arrive, Copy,
               CommitCopies, AwaitCopies, LoadMatrices, MultiplyMatrices>
      kind;
};

template <typename Kind>
Stmt stmt(Kind kind) {
  return {Gpu{std::make_shared<const Step>(Step{std::move(kind)})}};
}

/// What `stmt` holds, if that is a `Kind`; else null.
template <typename Kind>
const Kind* as(const Stmt& stmt) {
  const auto* gpu = std::get_if<Gpu>(&stmt.kind);
  return gpu ? std::get_if<Kind>(&gpu->step->kind) : nullptr;
}

}  // namespace supple::kernel::gpu
