#include "vm/threads/thread_pool.h"

#include <sched.h>

#include <algorithm>
#include <chrono>

#include "vm/threads/affinity.h"
#include "vm/threads/fork.h"
#include "vm/threads/futex.h"

namespace supple::vm {
namespace {

using Clock = std::chrono::steady_clock;

constexpr uint32_t kAsleep = 1;
constexpr auto kSpinTime = std::chrono::microseconds(1500);
/// A thread that has waited this long may be holding the processor that the other one needs.
constexpr auto kYieldTime = std::chrono::microseconds(200);
/// Bounds the atomic operations of a loop with very many tasks.
constexpr int64_t kChunksPerThread = 256;

thread_local size_t own_number = 0;

void relax() {
#ifdef __x86_64__
  __builtin_ia32_pause();
#else
  asm volatile("isb");
#endif
}

/// Spins until `done` holds, for at most `patience`. Returns whether it holds.
template <typename Done>
bool spin(Done done, Clock::duration patience) {
  const auto poll = [&] {
    for (int attempt = 0; attempt < 128; ++attempt) {
      if (done()) return true;
      relax();
    }
    return false;
  };
  if (poll()) return true;
  const Clock::time_point start = Clock::now();
  while (!poll()) {
    const Clock::duration waited = Clock::now() - start;
    if (waited > patience) return false;
    if (waited > kYieldTime) sched_yield();
  }
  return true;
}

}  // namespace

ThreadPool::ThreadPool(ThreadConfig config) : config_(std::move(config)), shares_(config_.threads) {
  for (Share& share : shares_) share.pool = this;
  workers_.reserve(config_.threads - 1);
}

ThreadPool::~ThreadPool() {
  if (started_in_ != fork_generation()) return;
  stopping_ = true;
  announce();
  for (const pthread_t worker : workers_) pthread_join(worker, nullptr);
}

void ThreadPool::run(Context::Task task, void* closure, int64_t count, const MemoryBlock* scratch) {
  const auto threads = static_cast<int64_t>(shares_.size());
  if (count <= 1 || threads == 1) {
    for (int64_t index = 0; index < count; ++index) task(closure, index, scratch[0].data);
    return;
  }
  if (!config_.host && started_in_ != fork_generation()) start_workers();

  const int64_t chunk_size = (count - 1) / (threads * kChunksPerThread) + 1;
  const int64_t chunks = (count - 1) / chunk_size + 1;
  job_ = {task, closure, count, chunk_size, scratch};
  unfinished_.store(chunks, std::memory_order_relaxed);
  const auto boundary = [&](int64_t thread) {
    return static_cast<uint32_t>((chunks * thread + threads - 1) / threads);
  };
  for (int64_t thread = 0; thread < threads; ++thread) {
    shares_[thread].range.store({boundary(thread), boundary(thread + 1)},
                                std::memory_order_release);
  }
  if (config_.host) return run_on_host(chunks);
  announce();
  take_part(0);
  spin([&] { return unfinished_.load(std::memory_order_acquire) == 0; }, Clock::duration::max());
}

void ThreadPool::run_on_host(int64_t chunks) {
  config_.host(static_cast<int>(std::min<int64_t>(config_.threads, chunks)),
               [this](int thread) { take_part(thread); });
  if (unfinished_.load(std::memory_order_acquire) != 0) {
    throw Error("the host's parallel_for returned before its tasks were done");
  }
}

void ThreadPool::start_workers() {
  // After a fork, these name threads of the parent.
  workers_.clear();
  started_in_ = fork_generation();
  const auto main = [](void* argument) -> void* {
    auto* share = static_cast<Share*>(argument);
    share->pool->serve(share - share->pool->shares_.data());
    return nullptr;
  };
  for (size_t thread = 1; thread < shares_.size(); ++thread) {
    // The share of a worker that the system refuses is stolen like any other.
    pthread_t worker = {};
    if (pthread_create(&worker, nullptr, main, &shares_[thread]) == 0) workers_.push_back(worker);
  }
}

void ThreadPool::announce() {
  const uint32_t next = (epoch_.load(std::memory_order_relaxed) & ~kAsleep) + 2;
  if ((epoch_.exchange(next) & kAsleep) != 0) wake(epoch_);
}

void ThreadPool::serve(size_t thread) {
  if (!config_.worker_processors.empty()) {
    Mask({&config_.worker_processors[thread - 1], 1}).apply_to_this_thread();
  }
  for (uint32_t seen = epoch_ & ~kAsleep; !stopping_; seen = await_epoch(seen)) take_part(thread);
}

uint32_t ThreadPool::await_epoch(uint32_t seen) {
  const auto current = [&] { return epoch_.load(std::memory_order_acquire) & ~kAsleep; };
  spin([&] { return current() != seen; }, kSpinTime);
  while (current() == seen) {
    uint32_t expected = seen;
    epoch_.compare_exchange_strong(expected, seen | kAsleep);
    sleep_on(epoch_, seen | kAsleep);
  }
  return current();
}

size_t ThreadPool::current_thread() { return own_number; }

void ThreadPool::take_part(size_t thread) {
  own_number = thread;
  for (size_t step = 0; step < shares_.size(); ++step) {
    const int64_t finished = drain(shares_[(thread + step) % shares_.size()], thread);
    if (finished > 0 && unfinished_.fetch_sub(finished) == finished) return;
  }
}

/// Runs chunks of `share` until none is left, and returns how many.
int64_t ThreadPool::drain(Share& share, size_t thread) {
  const bool own = &share == &shares_[thread];
  int64_t finished = 0;
  Range range = share.range.load(std::memory_order_relaxed);
  while (range.begin < range.end) {
    const Range rest = own ? Range{range.begin + 1, range.end} : Range{range.begin, range.end - 1};
    if (!share.range.compare_exchange_weak(range, rest, std::memory_order_acquire)) continue;
    const int64_t first = (own ? range.begin : rest.end) * job_.chunk_size;
    const int64_t last = std::min(first + job_.chunk_size, job_.count);
    for (int64_t index = first; index < last; ++index) {
      job_.task(job_.closure, index, job_.scratch[thread].data);
    }
    ++finished;
    range = rest;
  }
  return finished;
}

}  // namespace supple::vm
