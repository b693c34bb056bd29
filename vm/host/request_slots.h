#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <span>
#include <thread>
#include <vector>

#include "vm/host/machine.h"
#include "vm/interpreter/stop_check.h"

namespace supple::vm {

/// A place for one run at a time. It has cache lines of its own, so runs in different slots write
/// to nothing in common.
class alignas(128) RequestSlot {
 public:
  bool try_lock() { return try_lock(0); }
  /// Waits for the slot, unless `stop` throws. Throws `Error` if this thread holds it already.
  void lock(StopCheck& stop);
  void unlock();

  /// The holder's to use and to make. It is null at first, and in a child that was forked while
  /// another thread held the slot.
  std::unique_ptr<Machine> machine;

 private:
  bool try_lock(uint32_t flags);

  /// 0 if the slot is free; else it tells the holder's fork generation, and whether others wait.
  std::atomic<uint32_t> word_ = 0;
  std::atomic<std::thread::id> holder_;
};

/// Locks a slot until the end of a scope.
class RequestSlotGuard {
 public:
  /// Takes a free one of `slots`, or else waits. A thread prefers the slot that it had last, so in
  /// the steady state no two threads touch the same one.
  RequestSlotGuard(std::span<RequestSlot> slots, StopCheck& stop);
  RequestSlotGuard(const RequestSlotGuard&) = delete;
  RequestSlotGuard& operator=(const RequestSlotGuard&) = delete;
  ~RequestSlotGuard() { slot_->unlock(); }

  RequestSlot* operator->() const { return slot_; }

 private:
  RequestSlot* slot_;
};

}  // namespace supple::vm
