#include "vm/memory/memory_pool.h"

#include <atomic>
#include <utility>

#include "supple/vm.h"

namespace supple::vm {
namespace {

/// Cached memory of up to this size is not worth giving back.
constexpr int64_t kNegligible = int64_t{8} << 20;

}  // namespace

/// Blocks on their way back from the caller. The list takes no lock, so a fork cannot leave one
/// held. It is bounded, so a caller who drops a hoard of outputs gets the memory back.
class MemoryPool::Returns {
 public:
  explicit Returns(std::shared_ptr<std::pmr::memory_resource> host) : host_(std::move(host)) {}
  Returns(const Returns&) = delete;
  Returns& operator=(const Returns&) = delete;
  ~Returns() { close(); }

  void put(MemoryBlock block) {
    if (waiting_.fetch_add(block.capacity) + block.capacity > limit_) {
      waiting_ -= block.capacity;
      return free_block(block, host_.get());
    }
    auto* entry = new (block.data) FreeBlock{first_, block.capacity};
    while (!first_.compare_exchange_weak(entry->next, entry)) {
    }
  }

  template <typename Take>
  void drain(Take take) {
    for (FreeBlock* entry = first_.exchange(nullptr); entry != nullptr;) {
      const MemoryBlock block = std::exchange(entry, entry->next)->block();
      waiting_ -= block.capacity;
      take(block);
    }
  }

  void allow(int64_t bytes) {
    if (bytes > limit_) limit_ = bytes;
  }

  void close() {
    limit_ = 0;
    drain([this](MemoryBlock block) { free_block(block, host_.get()); });
  }

 private:
  std::shared_ptr<std::pmr::memory_resource> host_;
  std::atomic<FreeBlock*> first_ = nullptr;
  std::atomic<int64_t> waiting_ = 0;
  std::atomic<int64_t> limit_ = 0;
};

MemoryPool::MemoryPool(bool checked, std::shared_ptr<std::pmr::memory_resource> host)
    : checked_(checked), host_(std::move(host)), returns_(std::make_shared<Returns>(host_)) {
  static_assert(size_class(kLargestSmallBlock).number + 1 == std::tuple_size_v<decltype(small_)>);
}

MemoryPool::~MemoryPool() { trim(); }

void MemoryPool::set_limit(int64_t bytes, int64_t taken) {
  limit_ = bytes;
  taken_ = taken;
  if (held_bytes() > bytes - taken) free_cached();
}

void MemoryPool::trim() {
  small_peak_ = 0;
  returns_->close();
  free_cached();
}

std::shared_ptr<std::byte> MemoryPool::hand_over(MemoryBlock block) {
  held(block) -= block.capacity;
  handed_over_in_run_ += block.capacity;
  returns_->allow(kNegligible + 4 * handed_over_in_run_);
  return {block.data, [returns = returns_, block](std::byte*) { returns->put(block); }};
}

void MemoryPool::begin_run() {
  ++run_;
  handed_over_in_run_ = 0;
  take_returns();
}

void MemoryPool::take_returns() {
  returns_->drain([this](MemoryBlock block) {
    held(block) += block.capacity;
    release(block);
  });
}

MemoryBlock MemoryPool::allocate_small(int64_t bytes) {
  // Many buffers whose size drifts would otherwise leave a full set in every class.
  small_peak_ = std::max(small_peak_, small_held_ - small_cached_);
  if (small_cached_ > kNegligible + 2 * small_peak_) free_small();
  return allocate_from_system(bytes);
}

MemoryBlock MemoryPool::allocate_large(int64_t bytes, AllocationHint* hint) {
  AllocationHint first_time;
  if (hint == nullptr) hint = &first_time;
  const AllocationHint updated = bytes > hint->largest ? AllocationHint{bytes, run_} : *hint;

  FreeBlock** smaller = nullptr;
  FreeBlock** fit = &large_;
  while (*fit != nullptr && (*fit)->capacity < bytes) smaller = std::exchange(fit, &(*fit)->next);

  MemoryBlock block;
  if (*fit != nullptr && (*fit)->capacity <= 2 * updated.largest) {
    block = std::exchange(*fit, (*fit)->next)->block();
  } else {
    // A miss without growth only means that the caller still holds an earlier output.
    if (smaller != nullptr && updated.grew_in_run == run_) free_first(*smaller);
    block = allocate_from_system(bytes);
  }
  // A request that fails must not count, or its place would take any block ever after.
  *hint = updated;
  return block;
}

MemoryBlock MemoryPool::allocate_from_system(int64_t bytes) {
  const int64_t capacity = size_class(bytes).capacity;
  make_room(capacity, bytes);
  MemoryBlock block = try_allocate_block(capacity, host());
  if (block.data == nullptr) {
    free_cached();
    block = try_allocate_block(capacity, host());
  }
  if (block.data == nullptr) refuse_allocation(bytes);
  ++system_allocations_;
  held(block) += capacity;
  return block;
}

MemoryBlock MemoryPool::allocate_checked(int64_t bytes) {
  make_room(bytes, bytes);
  const MemoryBlock block = allocate_guarded(bytes);
  guarded_ += block.capacity;
  return block;
}

void MemoryPool::free_checked(MemoryBlock block) {
  guarded_ -= block.capacity;
  free_guarded(block);
}

/// Makes sure that the limit leaves room for a new block of `capacity`, which serves `bytes`.
void MemoryPool::make_room(int64_t capacity, int64_t bytes) {
  const auto fits = [&] { return !limit_ || capacity <= *limit_ - taken_ - held_bytes(); };
  if (!fits()) free_cached();
  if (fits()) return;
  throw OutOfMemory(str("cannot allocate ", bytes, " bytes: the memory limit is ", *limit_,
                        " bytes, and ", taken_ + held_bytes(), " are in use"));
}

void MemoryPool::release_large(MemoryBlock block) {
  FreeBlock** place = &large_;
  while (*place != nullptr && (*place)->capacity < block.capacity) place = &(*place)->next;
  *place = new (block.data) FreeBlock{*place, block.capacity};
}

void MemoryPool::discard(MemoryBlock block) {
  held(block) -= block.capacity;
  free_block(block, host());
}

void MemoryPool::free_first(FreeBlock*& list) { discard(std::exchange(list, list->next)->block()); }

void MemoryPool::free_small() {
  for (FreeBlock*& list : small_) {
    while (list != nullptr) free_first(list);
  }
  small_cached_ = 0;
}

void MemoryPool::free_cached() {
  free_small();
  while (large_ != nullptr) free_first(large_);
}

}  // namespace supple::vm
