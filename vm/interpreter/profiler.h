#pragma once

#include <chrono>
#include <span>
#include <vector>

#include "supple/vm.h"
#include "vm/loading/code.h"

namespace supple::vm {

/// Records the kernel calls of one run cheaply, and looks up their names only when asked.
class Profiler {
 public:
  using Clock = std::chrono::steady_clock;

  void begin_run();
  void end_run();

  /// Notes a call that began at `start` and has just ended.
  void record(const Op& op, std::span<const int64_t> scalars, Clock::time_point start);

  /// Notes a new storage, and numbers it from 1.
  size_t record_storage(int64_t bytes) {
    storages_.push_back({bytes});
    return storages_.size();
  }
  void record_release(size_t number) {
    if (number - 1 < storages_.size()) storages_[number - 1].last_rival = storages_.size();
  }

  Profile report(const Program& program) const;

 private:
  struct Storage {
    int64_t bytes;
    size_t last_rival = 0;  ///< The last storage made while it lived; 0 if it is an output.
  };

  struct Call {
    const Op* op;
    Clock::time_point start;
    Clock::time_point end;
  };

  Clock::time_point start_;
  Clock::duration total_ = {};
  int64_t peak_bytes_ = 0;
  int64_t arena_bytes_ = 0;
  std::vector<Storage> storages_;
  std::vector<Call> calls_;
  std::vector<int64_t> scalars_;  ///< Of all the calls, in order.
};

}  // namespace supple::vm
