#pragma once

#include <array>
#include <atomic>
#include <span>
#include <vector>

#include "vm/abi.h"
#include "vm/memory_pool.h"
#include "vm/thread_pool.h"

namespace supple::vm {

/// The `Context` that a VM gives to its kernels.
class Services : public Context {
 public:
  /// The values of `status` besides 0.
  static constexpr int64_t kFailedCheck = 1;
  static constexpr int64_t kNoScratch = 2;

  Services(MemoryPool& memory, int thread_count);
  Services(const Services&) = delete;
  Services& operator=(const Services&) = delete;
  ~Services();

  int64_t failed_check() const { return check_; }
  /// The values of the failed check, or the size of the scratch that could not be allocated.
  std::span<const int64_t> failed_values() const { return {values_.data(), value_count_}; }

  /// Counts the random keys that the VM draws, from 1.
  uint64_t count_draw() { return ++draws_; }

 private:
  void run(Task task, void* closure, int64_t count, int64_t scratch_bytes);
  void run_nested(Task task, void* closure, int64_t count, int64_t scratch_bytes);
  void prepare_scratch(Block& block, int64_t bytes);
  void record(int64_t cause, int64_t check, std::span<const int64_t> values);

  MemoryPool& memory_;
  std::vector<Block> scratch_;  ///< For each thread.
  bool in_loop_ = false;
  int64_t check_ = 0;
  std::array<int64_t, 128> values_ = {};
  size_t value_count_ = 0;
  uint64_t draws_ = 0;
  ThreadPool pool_;
};

}  // namespace supple::vm
