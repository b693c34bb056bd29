#pragma once

#include <algorithm>
#include <array>
#include <bit>
#include <memory>
#include <optional>

#include "vm/memory/system_memory.h"

namespace supple::vm {

/// What one place in a program has asked for so far, which tells the pool which blocks suit it.
struct AllocationHint {
  int64_t largest = 0;
  int64_t grew_in_run = -1;
};

/// Keeps released blocks for reuse, so that the steady state asks the system for nothing.
///
/// Capacities come in classes, four to each doubling. A small request takes a block of its class.
/// A large one takes the best fit, up to twice the most that its place has ever asked for: an
/// arena finds its block again at every smaller shape, and a modest buffer does not occupy it.
/// When a place outgrows the cached blocks, each new block replaces a smaller one.
///
/// One thread at a time uses a pool. Failures throw `Error`.
class MemoryPool {
 public:
  explicit MemoryPool(bool checked = false, std::shared_ptr<std::pmr::memory_resource> host = {});
  MemoryPool(const MemoryPool&) = delete;
  MemoryPool& operator=(const MemoryPool&) = delete;
  ~MemoryPool();

  /// At least `bytes`, which must be positive, aligned to `kAlignment`.
  MemoryBlock allocate(int64_t bytes, AllocationHint* hint = nullptr) {
    const SizeClass size = size_class(bytes);
    if (size.capacity > kLargestSmallBlock) return allocate_large(bytes, hint);
    FreeBlock*& first = small_[size.number];
    if (first == nullptr) return allocate_small(bytes);
    const MemoryBlock block = {reinterpret_cast<std::byte*>(first), size.capacity};
    first = first->next;
    small_cached_ -= size.capacity;
    return block;
  }

  void release(MemoryBlock block) {
    if (block.capacity > kLargestSmallBlock) return release_large(block);
    FreeBlock*& first = small_[size_class(block.capacity).number];
    first = new (block.data) FreeBlock{first, block.capacity};
    small_cached_ += block.capacity;
  }

  /// Memory that kernels see: padded, or guarded and poisoned in a checked pool.
  MemoryBlock allocate_storage(int64_t bytes, AllocationHint* hint = nullptr) {
    return checked_ ? allocate_checked(bytes) : allocate(padded(bytes), hint);
  }

  void release_storage(MemoryBlock block) { checked_ ? free_checked(block) : release(block); }

  /// A block that is kept from run to run. It is never a cached one, which its place would miss.
  MemoryBlock allocate_lasting(int64_t bytes) { return allocate_from_system(bytes); }

  /// Frees a block, where `release` would keep it.
  void discard(MemoryBlock block);

  /// Gives away a block from `allocate`, also when it throws. Any thread may drop the result, at
  /// any time: the block then comes back to the pool, or to the system if the pool is gone.
  std::shared_ptr<std::byte> hand_over(MemoryBlock block);

  /// Takes back the blocks that were handed over and have been dropped since.
  void take_returns();
  void begin_run();

  /// From now on, refuses to hold more than `bytes`, of which `taken` are in use elsewhere.
  void set_limit(int64_t bytes, int64_t taken);
  std::optional<int64_t> limit() const { return limit_; }
  /// Frees all that is not in use. Blocks that are handed over will not come back.
  void trim();

  bool checked() const { return checked_; }
  /// The host's allocator, or null.
  std::pmr::memory_resource* host() const { return host_.get(); }
  /// Bytes in use or cached, without those that are handed over.
  int64_t held_bytes() const { return small_held_ + large_held_ + guarded_; }
  int64_t system_allocations() const { return system_allocations_; }

 private:
  /// Lives in the memory of the block that it describes.
  struct FreeBlock {
    FreeBlock* next;
    int64_t capacity;

    MemoryBlock block() { return {reinterpret_cast<std::byte*>(this), capacity}; }
  };
  struct SizeClass {
    int number;
    int64_t capacity;
  };
  class Returns;

  static constexpr SizeClass size_class(int64_t bytes) {
    const uint64_t last_line = static_cast<uint64_t>(bytes - 1) / kAlignment;
    const int shift = static_cast<int>(std::bit_width(last_line | 7)) - 3;
    const auto steps = static_cast<int>(last_line >> shift);
    return {steps + 4 * shift, (int64_t{steps + 1} << shift) * kAlignment};
  }

  MemoryBlock allocate_small(int64_t bytes);
  MemoryBlock allocate_large(int64_t bytes, AllocationHint* hint);
  MemoryBlock allocate_from_system(int64_t bytes);
  MemoryBlock allocate_checked(int64_t bytes);
  void free_checked(MemoryBlock block);
  void make_room(int64_t capacity, int64_t bytes);
  void release_large(MemoryBlock block);
  void free_first(FreeBlock*& list);
  void free_small();
  void free_cached();
  int64_t& held(MemoryBlock block) {
    return block.capacity > kLargestSmallBlock ? large_held_ : small_held_;
  }

  bool checked_;
  std::shared_ptr<std::pmr::memory_resource> host_;
  std::optional<int64_t> limit_;
  int64_t taken_ = 0;
  std::array<FreeBlock*, 40> small_ = {};
  FreeBlock* large_ = nullptr;  ///< In rising order of capacity.
  int64_t small_cached_ = 0;
  int64_t small_held_ = 0;
  int64_t small_peak_ = 0;  ///< Of the bytes in use.
  int64_t large_held_ = 0;
  int64_t guarded_ = 0;
  int64_t system_allocations_ = 0;
  int64_t run_ = 0;
  int64_t handed_over_in_run_ = 0;
  std::shared_ptr<Returns> returns_;
};

}  // namespace supple::vm
