#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <span>
#include <thread>
#include <vector>

#include "vm/host/machine.h"
#include "vm/interpreter/watch.h"

namespace supple::vm {

/// A place for one run at a time. It has cache lines of its own, so runs in different lanes write
/// to nothing in common.
class alignas(128) Lane {
 public:
  bool try_lock() { return try_lock(0); }
  /// Waits for the lane, unless `watch` throws. Throws `Error` if this thread holds it already.
  void lock(Watch& watch);
  void unlock();

  /// The holder's to use and to make. It is null at first, and in a child that was forked while
  /// another thread held the lane.
  std::unique_ptr<Machine> machine;

 private:
  bool try_lock(uint32_t flags);

  /// 0 if the lane is free; else it tells the holder's fork generation, and whether others wait.
  std::atomic<uint32_t> word_ = 0;
  std::atomic<std::thread::id> holder_;
};

/// Holds a lane until the end of a scope.
class Turn {
 public:
  /// Takes a free one of `lanes`, or else waits. A thread prefers the lane that it had last, so in
  /// the steady state no two threads touch the same one.
  Turn(std::span<Lane> lanes, Watch& watch);
  Turn(const Turn&) = delete;
  Turn& operator=(const Turn&) = delete;
  ~Turn() { lane_->unlock(); }

  Lane* operator->() const { return lane_; }

 private:
  Lane* lane_;
};

}  // namespace supple::vm
