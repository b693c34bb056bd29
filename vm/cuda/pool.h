#pragma once

#include <map>
#include <memory>
#include <optional>
#include <vector>

#include "vm/cuda/context.h"
#include "vm/memory/memory_pool.h"

namespace supple::vm::cuda {

/// Keeps released blocks of device memory for reuse, by the rules of `MemoryPool` for large blocks.
///
/// All the work on a pool's blocks is in one stream, so a block may be used again while earlier
/// work on it is still queued. Giving one back to the driver has to wait for the stream, so that is
/// put off until the VM waits anyway. One thread at a time uses a pool, with its context current
/// unless a function says otherwise.
class Pool {
 public:
  /// In a `checked` pool each block is new, exactly as large as asked, and filled with 0xFF.
  Pool(const Context& context, CUstream_st* stream, bool checked);
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;
  ~Pool();

  /// A block of 0 bytes has no address. `hint` may be null.
  MemoryBlock allocate(int64_t bytes, AllocationHint* hint);
  /// Needs no context.
  void release(MemoryBlock block);

  /// Gives away a block. Any thread may drop the result, at any time. One that `is_callers` may
  /// then still be read by other streams, so it is not used again before the default stream, the
  /// blocking ones and those that it was kept for have done what they had been given by then.
  std::shared_ptr<std::byte> hand_over(MemoryBlock block, bool is_callers);

  /// `limit` is on the bytes that it holds; `taken` of them are in use elsewhere.
  void begin_run(std::optional<int64_t> limit, int64_t taken);
  /// Tells it that the stream has nothing left to do.
  void stream_is_idle();
  /// Frees all that is not in use.
  void trim();

  /// Bytes in use, cached or on their way back. Needs no context.
  int64_t held_bytes() const;

 private:
  struct Returns;

  MemoryBlock take_cached(int64_t bytes, const AllocationHint& hint);
  MemoryBlock allocate_from_driver(int64_t bytes);
  void take_own_returns();
  void take_callers_returns();

  const Context& context_;
  CUstream_st* stream_;
  bool checked_;
  bool has_failed_ = false;                    ///< Whether the last request to the driver did.
  std::multimap<int64_t, std::byte*> cached_;  ///< By capacity.
  std::vector<MemoryBlock> retired_;
  std::shared_ptr<Returns> returns_;
  int64_t held_ = 0;
  std::optional<int64_t> limit_;
  int64_t taken_ = 0;
  int64_t run_ = 0;
  int64_t handed_over_in_run_ = 0;
};

}  // namespace supple::vm::cuda
