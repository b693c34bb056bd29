#include "vm/memory/memory_pool.h"

#include <gtest/gtest.h>

#include <random>
#include <thread>

namespace supple::vm {
namespace {

constexpr int64_t kMiB = 1 << 20;

/// Allocates as a model does: an arena, a few small buffers, and an output that the caller keeps
/// until the next run is over.
class Model {
 public:
  void run(int64_t arena_bytes) {
    pool.begin_run();
    const MemoryBlock output = pool.allocate_storage(arena_bytes / 50, &output_);
    const MemoryBlock arena = pool.allocate_storage(arena_bytes, &arena_);
    for (const int64_t divisor : {10'000, 1'000'000}) {
      pool.release_storage(pool.allocate_storage(arena_bytes / divisor));
    }
    pool.release_storage(arena);
    last_output_ = pool.hand_over(output);
  }

  MemoryPool pool;

 private:
  AllocationHint arena_;
  AllocationHint output_;
  std::shared_ptr<std::byte> last_output_;
};

TEST(MemoryPool, StorageIsAlignedAndPadded) {
  MemoryPool pool;
  for (int64_t bytes = 0; bytes < 40 * kMiB; bytes += bytes / 7 + 1) {
    const MemoryBlock block = pool.allocate_storage(bytes);
    ASSERT_EQ(reinterpret_cast<uintptr_t>(block.data) % 64, 0);
    ASSERT_GE(block.capacity, bytes + 64);
    ASSERT_LE(block.capacity, (bytes + 128) * 5 / 4);
    block.data[bytes + 63] = std::byte{1};
    pool.release_storage(block);
  }
}

TEST(MemoryPool, TheSteadyStateAsksTheSystemForNothing) {
  Model model;
  // Two runs in a row at each size, since two outputs are alive at once.
  for (int64_t step = 201; step >= 2; --step) model.run(step / 2 * kMiB);
  const int64_t warm = model.pool.system_allocations();
  std::mt19937 random(1);
  for (int run = 0; run < 5000; ++run) model.run(static_cast<int64_t>(1 + random() % 100) * kMiB);
  EXPECT_EQ(model.pool.system_allocations(), warm);
  EXPECT_LT(model.pool.held_bytes(), 140 * kMiB);
}

TEST(MemoryPool, GrowthReplacesOutgrownBlocks) {
  Model model;
  for (int64_t size = 1; size <= 200; ++size) model.run(size * kMiB);
  EXPECT_LT(model.pool.held_bytes(), 260 * kMiB);
}

TEST(MemoryPool, ASmallBufferLeavesTheArenaItsBlock) {
  MemoryPool pool;
  AllocationHint arena;
  const MemoryBlock large = pool.allocate(64 * kMiB, &arena);
  pool.release(large);
  const MemoryBlock small = pool.allocate(kMiB);
  const MemoryBlock again = pool.allocate(2 * kMiB, &arena);
  EXPECT_NE(small.data, large.data);
  EXPECT_EQ(again.data, large.data);
  pool.release(small);
  pool.release(again);
}

TEST(MemoryPool, DriftingSmallBuffersDoNotPileUp) {
  MemoryPool pool;
  for (int64_t bytes = 1000; bytes <= 100'000; bytes += 1000) {
    std::vector<MemoryBlock> blocks(500);
    for (MemoryBlock& block : blocks) block = pool.allocate(bytes);
    for (const MemoryBlock block : blocks) pool.release(block);
  }
  EXPECT_LT(pool.held_bytes(), 4 * 500 * 100'000);
}

TEST(MemoryPool, HandedOverBlocksComeBackFromAnyThread) {
  auto pool = std::make_unique<MemoryPool>();
  std::shared_ptr<std::byte> output = pool->hand_over(pool->allocate(kMiB));
  std::jthread([&] { output.reset(); }).join();
  pool->begin_run();
  output = pool->hand_over(pool->allocate(kMiB));
  EXPECT_EQ(pool->system_allocations(), 1);
  *output = std::byte{7};
  pool.reset();
  EXPECT_EQ(*output, std::byte{7});
}

TEST(MemoryPool, AHoardOfOutputsGoesBackToTheSystem) {
  MemoryPool pool;
  std::vector<std::shared_ptr<std::byte>> hoard(100);
  for (auto& output : hoard) {
    pool.begin_run();
    output = pool.hand_over(pool.allocate(kMiB));
  }
  hoard.clear();
  pool.begin_run();
  EXPECT_LE(pool.held_bytes(), 12 * kMiB);
}

}  // namespace
}  // namespace supple::vm
