#include "vm/threads/thread_pool.h"

#include <gtest/gtest.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <latch>
#include <thread>

#include "supple/error.h"
#include "vm/interpreter/services.h"

namespace supple::vm {
namespace {

using Body = std::function<void(int64_t index, void* scratch)>;

void parallel_for(Context& context, int64_t count, Body body) {
  const Context::Task task = [](void* closure, int64_t index, void* scratch) {
    (*static_cast<Body*>(closure))(index, scratch);
  };
  context.parallel_for(&context, task, &body, count, 64);
}

/// The system's id for the thread of each index, in a loop that needs all the threads at once.
std::vector<pid_t> meet(Context& context) {
  std::vector<pid_t> threads(context.threads);
  std::latch all(context.threads);
  parallel_for(context, context.threads, [&](int64_t index, void*) {
    threads[index] = gettid();
    all.arrive_and_wait();
  });
  return threads;
}

/// Of a pool with one. It may take either index, if it steals as soon as it starts.
pid_t worker_of(Context& context) {
  const std::vector<pid_t> threads = meet(context);
  return threads[threads[0] == gettid() ? 1 : 0];
}

bool is_asleep(pid_t thread) {
  const std::string status = str(std::ifstream(str("/proc/self/task/", thread, "/stat")).rdbuf());
  return status[status.rfind(')') + 2] == 'S';
}

int64_t thread_count() {
  return std::distance(std::filesystem::directory_iterator("/proc/self/task"), {});
}

bool falls_asleep(pid_t worker) {
  // The bound only keeps a worker that never sleeps from hanging the test.
  for (int poll = 0; poll < 60'000 && !is_asleep(worker); ++poll) usleep(1000);
  return is_asleep(worker);
}

TEST(ThreadPool, RunsEachIndexOnce) {
  MemoryPool memory;
  for (const int threads : {1, 2, 5}) {
    Services services(memory, threads);
    for (int round = 0; round < 2000; ++round) {
      std::vector<int> runs(round % 500 == 0 ? 100'003 : round % 23);
      parallel_for(services, std::ssize(runs), [&](int64_t index, void*) { ++runs[index]; });
      ASSERT_EQ(std::ranges::count(runs, 1), runs.size());
    }
  }
}

TEST(ThreadPool, StartsThreadsOnlyWhenNeeded) {
  MemoryPool memory;
  Services services(memory, 3);
  const int64_t before = thread_count();
  parallel_for(services, 1, [](int64_t, void*) {});
  EXPECT_LE(thread_count(), before);
  const std::vector<pid_t> threads = meet(services);
  EXPECT_EQ(std::ranges::count(threads, gettid()), 1);
  EXPECT_EQ(std::set(threads.begin(), threads.end()).size(), 3);
}

TEST(ThreadPool, TakesItsOwnShareRisingAndStealsFalling) {
  MemoryPool memory;
  Services services(memory, 2);
  // A worker that is still looking for work could steal before its own share is there.
  ASSERT_TRUE(falls_asleep(worker_of(services)));
  // The worker's first task lasts until the caller has done all the others.
  std::latch worker_started(1);
  std::latch caller_done(1);
  std::vector<int64_t> order;
  std::set<void*> scratches;
  parallel_for(services, 8, [&](int64_t index, void* scratch) {
    if (index == 4) {
      scratches.insert(scratch);
      worker_started.count_down();
      return caller_done.wait();
    }
    worker_started.wait();
    scratches.insert(scratch);
    order.push_back(index);
    if (order.size() == 7) caller_done.count_down();
  });
  EXPECT_EQ(order, (std::vector<int64_t>{0, 1, 2, 3, 7, 6, 5}));
  EXPECT_EQ(scratches.size(), 2);
}

TEST(ThreadPool, IdleWorkersSleepAndWakeAgain) {
  MemoryPool memory;
  Services services(memory, 2);
  const pid_t worker = worker_of(services);
  EXPECT_TRUE(falls_asleep(worker));
  EXPECT_EQ(worker_of(services), worker);
}

TEST(ThreadPool, LoopsMayNest) {
  MemoryPool memory;
  Services services(memory, 2);
  std::atomic<int64_t> sum = 0;
  parallel_for(services, 10, [&](int64_t outer, void* outer_scratch) {
    parallel_for(services, 10, [&](int64_t inner, void* scratch) {
      EXPECT_NE(scratch, outer_scratch);
      sum += 10 * outer + inner;
    });
  });
  EXPECT_EQ(sum, 4950);
}

TEST(ThreadPool, ScratchLeavesCachedBlocksToTheirPlaces) {
  for (const int64_t bytes : {1 << 10, 1 << 20}) {
    MemoryPool memory;
    Services services(memory, 1);
    memory.release_storage(memory.allocate_storage(bytes));
    services.parallel_for(&services, [](void*, int64_t, void*) {}, nullptr, 1, bytes);
    const int64_t allocations = memory.system_allocations();
    memory.release_storage(memory.allocate_storage(bytes));
    EXPECT_EQ(memory.system_allocations(), allocations);
  }
}

TEST(ThreadPool, WorksInAForkedChild) {
  MemoryPool memory;
  auto services = std::make_unique<Services>(memory, 2);
  meet(*services);
  const auto child = [&] {
    const std::vector<pid_t> threads = meet(*services);
    services.reset();
    _exit(threads[0] != threads[1] ? 0 : 1);
  };
  EXPECT_EXIT(child(), testing::ExitedWithCode(0), "");
}

}  // namespace
}  // namespace supple::vm
