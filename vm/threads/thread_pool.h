#pragma once

#include <pthread.h>

#include <atomic>
#include <cstdint>
#include <optional>
#include <vector>

#include "format/abi.h"
#include "vm/memory/system_memory.h"
#include "vm/threads/thread_config.h"

namespace supple::vm {

/// Runs parallel loops on the calling thread and on workers that start with the first loop.
///
/// Each thread owns a contiguous share of the indices and takes them in rising order, so the next
/// loop finds its data in the same cache. It then steals from the ends of the other shares. The
/// caller waits only for tasks that a worker has begun, never for a worker to wake. Idle workers
/// spin for a millisecond or two and then sleep. With a host's pool there are no workers: each of
/// its tasks plays the part of one thread.
///
/// One thread at a time uses a pool, and tasks do not call it. It works in a forked child.
class ThreadPool {
 public:
  explicit ThreadPool(ThreadConfig config);
  ThreadPool(const ThreadPool&) = delete;
  ThreadPool& operator=(const ThreadPool&) = delete;
  ~ThreadPool();

  /// Runs `task` for 0 <= index < count. `scratch` has a block for each thread, the caller's first.
  void run(Context::Task task, void* closure, int64_t count, const MemoryBlock* scratch);

  /// Inside a task of a loop that threads share: the number of the one that runs it.
  static size_t current_thread();

 private:
  /// Chunks `begin` to `end` are not claimed yet.
  struct alignas(8) Range {
    uint32_t begin;
    uint32_t end;
  };
  struct alignas(128) Share {
    std::atomic<Range> range = Range{0, 0};
    ThreadPool* pool = nullptr;
  };
  /// A thread reads this only after it claims a chunk. The loop cannot end before that chunk does,
  /// so a worker that arrives late never sees a job change under it.
  struct Job {
    Context::Task task;
    void* closure;
    int64_t count;
    int64_t chunk_size;
    const MemoryBlock* scratch;
  };

  void run_on_host(int64_t chunks);
  void start_workers();
  void announce();
  void serve(size_t thread);
  uint32_t await_epoch(uint32_t seen);
  void take_part(size_t thread);
  int64_t drain(Share& share, size_t thread);

  ThreadConfig config_;
  std::vector<Share> shares_;
  std::vector<pthread_t> workers_;
  std::optional<int64_t> started_in_;  ///< The fork generation that the workers belong to.

  /// Rises by two with each loop. The low bit says that a worker sleeps on this value.
  alignas(128) std::atomic<uint32_t> epoch_ = 0;
  std::atomic<bool> stopping_ = false;
  Job job_ = {};
  alignas(128) std::atomic<int64_t> unfinished_ = 0;  ///< Chunks.
};

}  // namespace supple::vm
