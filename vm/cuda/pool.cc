#include "vm/cuda/pool.h"

#include <algorithm>
#include <bit>
#include <mutex>
#include <utility>

#include "supple/vm.h"
#include "vm/cuda/loans.h"

namespace supple::vm::cuda {
namespace {

constexpr int64_t kSmallestBlock = 512;
/// Waiting for the default stream holds up all the blocking ones, so the caller's blocks come back
/// in batches: every so many runs, or when they are many bytes.
constexpr int64_t kRunsInBatch = 4;
constexpr int64_t kBytesInBatch = int64_t{64} << 20;

/// Four classes to each doubling.
int64_t capacity_for(int64_t bytes) {
  const auto quarter = static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(bytes)) / 4);
  return round_up(bytes, std::max(quarter, kSmallestBlock));
}

}  // namespace

/// Blocks on their way back. They are bounded, so a caller who drops a hoard gets the memory back.
struct Pool::Returns {
  /// `users` is null for the VM's own.
  bool accept(MemoryBlock block, const Fence* users) try {
    const std::scoped_lock lock(mutex);
    if (bytes + block.capacity > allowed) return false;
    users != nullptr ? callers.push_back({block, *users}) : own.push_back(block);
    bytes += block.capacity;
    return true;
  } catch (const std::bad_alloc&) {
    return false;
  }

  std::mutex mutex;
  std::vector<MemoryBlock> own;
  std::vector<std::pair<MemoryBlock, Fence>> callers;
  int64_t bytes = 0, allowed = 0;
};

Pool::Pool(const Context& context, CUstream_st* stream, bool checked)
    : context_(context),
      stream_(stream),
      checked_(checked),
      returns_(std::make_shared<Returns>()) {}

Pool::~Pool() {
  context_.clean_up([&] { trim(); });
}

MemoryBlock Pool::allocate(int64_t bytes, AllocationHint* hint) {
  if (bytes == 0) return {};
  if (bytes < 0 || bytes > kLargestBlock) refuse_allocation(context_, bytes);
  AllocationHint first_time;
  if (hint == nullptr) hint = &first_time;
  const AllocationHint updated = bytes > hint->largest ? AllocationHint{bytes, run_} : *hint;
  MemoryBlock block = take_cached(bytes, updated);
  if (block.data == nullptr) block = allocate_from_driver(bytes);
  *hint = updated;
  if (checked_) driver().fill.attempt(address_of(block.data), 0xff, bytes, stream_);
  return block;
}

MemoryBlock Pool::take_cached(int64_t bytes, const AllocationHint& hint) {
  const auto take = [&](auto place) {
    const auto entry = cached_.extract(place);
    return MemoryBlock{entry.mapped(), entry.key()};
  };
  const auto fit = cached_.lower_bound(bytes);
  if (fit != cached_.end() && fit->first <= 2 * capacity_for(hint.largest)) return take(fit);
  // A miss without growth only means that the caller still holds an earlier output.
  const bool replaces = hint.grew_in_run == run_ && run_ > 1 && fit != cached_.begin();
  if (replaces && std::prev(fit)->first > kLargestSmallBlock)
    retired_.push_back(take(std::prev(fit)));
  return {};
}

MemoryBlock Pool::allocate_from_driver(int64_t bytes) {
  const int64_t capacity = checked_ ? bytes : capacity_for(bytes);
  const auto fits = [&] { return !limit_ || capacity <= *limit_ - taken_ - held_bytes(); };
  has_failed_ = true;
  if (!fits()) trim();
  if (!fits()) {
    throw OutOfMemory(str("cannot allocate ", bytes, " bytes on CUDA device ", context_.number(),
                          ": the memory limit is ", limit_.value_or(0), " bytes, and ",
                          taken_ + held_, " are in use"));
  }
  Address address = 0;
  int status = driver().allocate.attempt(&address, capacity);
  if (status == kOutOfMemory) {
    trim();
    status = driver().allocate.attempt(&address, capacity);
  }
  if (status == kOutOfMemory) refuse_allocation(context_, bytes);
  if (status != 0) fail_call(driver().allocate.name, status);
  has_failed_ = false;
  held_ += capacity;
  return {pointer_to(address), capacity};
}

void Pool::release(MemoryBlock block) try {
  if (block.data == nullptr) return;
  if (checked_) return retired_.push_back(block);
  cached_.emplace(block.capacity, block.data);
} catch (const std::bad_alloc&) {
  // Destructors call this, so a block that cannot be listed is freed.
  held_ -= block.capacity;
  context_.free_when_idle(block.data);
}

std::shared_ptr<std::byte> Pool::hand_over(MemoryBlock block, bool is_callers) {
  if (block.data == nullptr) return {};
  held_ -= block.capacity;
  handed_over_in_run_ += block.capacity;
  {
    const std::scoped_lock lock(returns_->mutex);
    returns_->allowed = std::max(returns_->allowed, kBytesInBatch + 2 * handed_over_in_run_);
  }
  if (is_callers) {
    return lend(context_, block.data, [returns = returns_, block](const Fence& users) {
      return returns->accept(block, &users);
    });
  }
  return {block.data, [&context = context_, returns = returns_, block](std::byte*) {
            if (!returns->accept(block, nullptr)) context.free_when_idle(block.data);
          }};
}

void Pool::take_own_returns() {
  std::unique_lock lock(returns_->mutex);
  const auto taken = std::exchange(returns_->own, {});
  for (const MemoryBlock block : taken) returns_->bytes -= block.capacity;
  lock.unlock();
  for (const MemoryBlock block : taken) {
    held_ += block.capacity;
    release(block);
  }
}

void Pool::take_callers_returns() {
  std::unique_lock lock(returns_->mutex);
  const auto taken = std::exchange(returns_->callers, {});
  for (const auto& [block, users] : taken) returns_->bytes -= block.capacity;
  lock.unlock();
  if (taken.empty()) return;
  Fence unnamed_users;
  const bool is_reusable = unnamed_users.add(context_, nullptr);
  unnamed_users.wait();
  for (const auto& [block, users] : taken) {
    users.wait();
    held_ += block.capacity;
    is_reusable ? release(block) : retired_.push_back(block);
  }
}

void Pool::begin_run(std::optional<int64_t> limit, int64_t taken) {
  // The blocks of a run that was too large would waste the room that a smaller one needs.
  if (std::exchange(has_failed_, false)) trim();
  limit_ = limit;
  taken_ = taken;
  handed_over_in_run_ = 0;
  take_own_returns();
  std::unique_lock lock(returns_->mutex);
  const bool is_due = ++run_ % kRunsInBatch == 0 || returns_->bytes > kBytesInBatch;
  if (!is_due || returns_->callers.empty()) return;
  lock.unlock();
  if (!is_captured(nullptr)) take_callers_returns();
}

void Pool::stream_is_idle() {
  for (const MemoryBlock block : std::exchange(retired_, {})) {
    held_ -= block.capacity;
    driver().free.attempt(address_of(block.data));
  }
}

void Pool::trim() {
  {
    const std::scoped_lock lock(returns_->mutex);
    returns_->allowed = 0;
  }
  take_own_returns();
  take_callers_returns();
  for (const auto& [capacity, data] : std::exchange(cached_, {}))
    retired_.push_back({data, capacity});
  // No run uses a stream that is being captured.
  if (!retired_.empty() && !is_captured(stream_)) driver().wait_for_stream(stream_);
  stream_is_idle();
}

int64_t Pool::held_bytes() const {
  const std::scoped_lock lock(returns_->mutex);
  return held_ + returns_->bytes;
}

}  // namespace supple::vm::cuda
