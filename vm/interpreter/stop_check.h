#pragma once

#include <atomic>
#include <cstdint>

#include "supple/vm.h"

namespace supple::vm {

/// Decides whether one run must stop. Only the thread of that run uses it.
class StopCheck {
 public:
  /// The run is cancelled once `cancellations` changes. Both arguments must outlive this.
  StopCheck(const std::atomic<uint32_t>& cancellations, const RunOptions& options);

  /// Throws `Cancelled` or `DeadlineExceeded`. It is cheap enough for every trip of a loop.
  void check() {
    if (--countdown_ <= 0 || is_cancelled()) [[unlikely]]
      check_now();
  }

  /// The same, and it always looks at the clock.
  void check_now();

 private:
  bool is_cancelled() const { return cancellations_.load(std::memory_order_relaxed) != at_start_; }

  const std::atomic<uint32_t>& cancellations_;
  const RunOptions& options_;
  uint32_t at_start_;
  int64_t countdown_ = 0;  ///< Checks until the next look at the clock.
  int64_t stride_ = 1;
  int64_t last_tick_ = -1;
};

}  // namespace supple::vm
