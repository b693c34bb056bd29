#pragma once

#include <chrono>
#include <span>
#include <vector>

#include "supple/vm.h"
#include "vm/code.h"

namespace supple::vm {

/// Records the kernel calls of one run cheaply, and looks up their names only when asked.
class Profiler {
 public:
  using Clock = std::chrono::steady_clock;

  void begin_run();
  void end_run(int64_t peak_bytes) {
    total_ = Clock::now() - start_;
    peak_bytes_ = peak_bytes;
  }

  /// Notes a call that began at `start` and has just ended.
  void record(const Op& op, std::span<const int64_t> scalars, Clock::time_point start);

  Profile report(const Program& program) const;

 private:
  struct Call {
    const Op* op;
    Clock::time_point start;
    Clock::time_point end;
  };

  Clock::time_point start_;
  Clock::duration total_ = {};
  int64_t peak_bytes_ = 0;
  std::vector<Call> calls_;
  std::vector<int64_t> scalars_;  ///< Of all the calls, in order.
};

}  // namespace supple::vm
