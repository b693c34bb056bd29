#pragma once

#include <array>
#include <atomic>
#include <exception>
#include <span>
#include <vector>

#include <mutex>
#include "format/abi.h"
#include "vm/memory/memory_pool.h"
#include "vm/threads/thread_pool.h"

namespace supple::vm {

namespace cuda {
class Device;
}

class RandomSeries;
class RunStrings;

/// The `Context` that a VM gives to its kernels.
class Services : public Context {
 public:
  /// The values of `status` besides 0.
  static constexpr int64_t kFailedCheck = 1;
  static constexpr int64_t kFailedLoop = 2;

  Services(MemoryPool& memory, const ThreadConfig& thread_config);
  Services(MemoryPool& memory, int thread_count) : Services(memory, ThreadConfig{thread_count}) {}
  Services(const Services&) = delete;
  Services& operator=(const Services&) = delete;
  ~Services() { release_scratch(); }

  void release_scratch();
  void use_device(cuda::Device* device) { device_ = device; }

  int64_t failed_check() const { return check_; }
  std::span<const int64_t> failed_values() const { return {values_.data(), value_count_}; }
  /// Throws what made a parallel loop fail, as an `Error`.
  [[noreturn]] void throw_loop_failure() const;

  RandomSeries* random = nullptr;
  RunStrings* strings = nullptr;
  int32_t routine_site = 0;  ///< Of the routine that is being called.

 private:
  /// A loop may hold others, which hold none.
  static constexpr size_t kLevels = 2;

  /// Tells the tasks of a loop, while it runs, whether the threads are taken.
  class Nesting {
   public:
    Nesting(Services& services, bool is_shared);
    Nesting(const Nesting&) = delete;
    Nesting& operator=(const Nesting&) = delete;
    ~Nesting();

   private:
    Services& services_;
  };

  void run(Task task, void* closure, int64_t count, int64_t scratch_bytes);
  void run_alone(Task task, void* closure, int64_t count, int64_t scratch_bytes);
  /// Calls `service`, unless the kernel has failed, and records what it throws.
  void attempt(const auto& service);
  void prepare_scratch(MemoryBlock& block, int64_t bytes);
  void free_scratch(MemoryBlock& block);
  bool record(int64_t cause, int64_t check, std::span<const int64_t> values);

  MemoryPool& memory_;
  cuda::Device* device_ = nullptr;
  int thread_count_;
  std::vector<MemoryBlock> scratch_;  ///< For each level of loops, and each thread.
  int64_t level_ = 0;                 ///< How many loops `run` is in.
  bool is_shared_ = false;            ///< Whether several threads serve the innermost of them.
  std::mutex memory_mutex_;           ///< For `memory_` and the next, while they do.
  int64_t inner_bytes_ = 0;  ///< The most scratch that a loop in one of their tasks has lacked.
  int64_t check_ = 0;
  std::array<int64_t, 128> values_ = {};
  size_t value_count_ = 0;
  std::exception_ptr loop_failure_;
  ThreadPool pool_;
};

}  // namespace supple::vm
