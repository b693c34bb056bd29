#include <gtest/gtest.h>
#include <unistd.h>

#include <filesystem>
#include <fstream>
#include <latch>

#include "vm/interpreter/services.h"
#include "vm/programs.h"
#include "vm/threads/affinity.h"
#include "vm/threads/thread_config.h"

namespace supple::vm::test {
namespace {

namespace fs = std::filesystem;
using Numbers = std::vector<int>;

int64_t address_of(const Value& value) { return reinterpret_cast<int64_t>(value.tensor().data()); }

TEST(Host, ItsPoolMayRunTasksInTurnAndNoThreadStarts) {
  const auto thread_count = [] {
    return std::distance(fs::directory_iterator("/proc/self/task"), {});
  };
  const int64_t before = thread_count();
  int most = 0;
  VM vm(counting(), {.threads = 4, .parallel_for = [&](int count, const auto& task) {
                       most = std::max(most, count);
                       while (count > 0) task(--count);
                     }});
  EXPECT_EQ(values_of(vm.run({{"a", scalar(5000)}})[0]), count_to(5000));
  EXPECT_EQ(most, 4);
  EXPECT_LE(thread_count(), before);
}

TEST(Host, APoolThatDropsTasksIsReported) {
  VM vm(counting(), {.threads = 2, .parallel_for = [](int, const auto&) {}});
  EXPECT_EQ(error_of([&] { vm.run({{"a", scalar(100)}}); }),
            "node 'first': the host's parallel_for returned before its tasks were done");
  EXPECT_EQ(values_of(vm.run({{"a", scalar(1)}})[0]), Ints{0});
}

TEST(Host, WhateverItsPoolThrowsIsAnError) {
  std::exception_ptr thrown;
  VM vm(counting(),
        {.threads = 2, .parallel_for = [&](int, const auto&) { std::rethrow_exception(thrown); }});
  thrown = std::make_exception_ptr(std::bad_alloc());
  EXPECT_THROW(vm.run({{"a", scalar(100)}}), OutOfMemory);
  thrown = std::make_exception_ptr(7);
  EXPECT_EQ(error_of([&] { vm.run({{"a", scalar(100)}}); }),
            "node 'first': the host's parallel_for or allocator has thrown an exception");
  EXPECT_EQ(values_of(vm.run({{"a", scalar(1)}})[0]), Ints{0});
}

TEST(Host, ItsAllocatorHoldsWhatTheVmCounts) {
  const auto allocator = std::make_shared<CountingAllocator>();
  VM vm(counting(), {.threads = 1, .allocator = allocator});
  vm.run({{"a", scalar(100'000)}});
  EXPECT_GT(allocator->bytes, 800'000);
  EXPECT_EQ(vm.held_bytes(), allocator->bytes);
  vm.trim();
  EXPECT_EQ(allocator->bytes, 0);
}

TEST(Host, TheMemoryLimitHoldsForOutputsAndFrames) {
  for (const bool checked : {false, true}) {
    VM vm(counting(), {.checked = checked, .memory_limit = 1 << 20});
    EXPECT_THROW(vm.run({{"a", scalar(1 << 17)}}), OutOfMemory);
    EXPECT_EQ(values_of(vm.run({{"a", scalar(1 << 10)}})[0]), count_to(1 << 10));
  }
  VM runaway(make_executable(assemble({}, {}, "r0 = call 0\nreturn r0")),
             {.memory_limit = 1 << 20});
  EXPECT_THROW(runaway.run({}), OutOfMemory);
}

TEST(Host, KernelsWriteStraightIntoItsBuffer) {
  const Tensor buffer = Tensor::empty(DType::I64, {100});
  const auto outputs = VM(counting()).run({{"a", scalar(60)}}, {.buffers = {{"out0", buffer}}});
  EXPECT_EQ(values_of(outputs[0]), count_to(60));
  EXPECT_EQ(address_of(outputs[0]), address_of(buffer));
  EXPECT_EQ(values_of(outputs[1]), Ints{address_of(buffer)});
}

/// Counts to its input. No slot changes between allocating the result and shaping it.
VM counting_plainly() {
  return VM(make_executable(assemble({any()}, {any()}, R"(
    call_shapes constants
    r1 = alloc_storage s15
    call_kernel store r1 s15
    match_values i64 r1 s1
    match_values i64 r0 s0
    call_shapes product
    r2 = alloc_storage s2
    call_kernel count_up r2 s0 s15
    r2 = make_tensor i64 r2 s0
    r2 = make_data 0 r2
    return r2)")));
}

TEST(Host, ItMayGiveABufferOnceTheShapeIsKnown) {
  std::vector<Ints> asked;
  const Tensor buffer = Tensor::empty(DType::I64, {60});
  const RunOptions options = {.buffer_for = [&](size_t, std::span<const int64_t> shape) {
    asked.emplace_back(shape.begin(), shape.end());
    return std::optional(buffer);
  }};
  EXPECT_EQ(address_of(counting_plainly().run({{"a", scalar(60)}}, options)[0]),
            address_of(buffer));
  EXPECT_EQ(values_of(buffer), count_to(60));
  // This program may change its slots before it gives its outputs their shapes.
  EXPECT_EQ(values_of(VM(counting()).run({{"a", scalar(9)}}, options)[0]), count_to(9));
  EXPECT_EQ(asked, std::vector<Ints>{{60}});
}

TEST(Host, SuchABufferIsLeftUnusedIfItOverlapsAnInput) {
  const Tensor input = scalar(1);
  const auto outputs = counting_plainly().run(
      {{"a", input}},
      {.buffer_for = [&](size_t, std::span<const int64_t>) { return std::optional(input); }});
  EXPECT_EQ(values_of(outputs[0]), Ints{0});
  EXPECT_EQ(values_of(input), Ints{1});
}

TEST(Host, WhatALoopMakesIsCopiedIntoItsBuffer) {
  const Tensor buffer = scalar(0);
  VM(summing()).run({{"a", scalar(4)}, {"b", scalar(0)}}, {.buffers = {{"out0", buffer}}});
  EXPECT_EQ(values_of(buffer), Ints{10});
}

TEST(Host, StateIsNeverCopiedThoughItShrinks) {
  // Takes a start of a's storage, of b bytes, or else a itself; and gives that address.
  VM vm(make_executable(assemble({any(), any()}, {any(), any()}, R"(
    call_shapes constants
    match_values i64 r1 s0
    branch_if_zero 4 s0
    r0 = alloc_storage s0
    call_kernel address r0
    match_values i64 r0 s1
    r2 = alloc_storage s15
    call_kernel store r2 s1
    r0 = make_tensor i64 r0 s15
    r2 = make_tensor i64 r2
    r0 = make_data 0 r0 r2
    return r0)")),
        {.state = {{"a", "out0"}}});
  const auto first = vm.run({{"a", scalar(0)}, {"b", scalar(1 << 20)}});
  EXPECT_EQ(first[0].kind(), Value::Kind::None);
  for (int run = 0; run < 3; ++run) {
    EXPECT_EQ(values_of(vm.run({{"b", scalar(0)}})[1]), values_of(first[1]));
  }
}

TEST(Host, StateSharesNothingWithTheCaller) {
  VM vm(make_executable(assemble({any()}, {any(), any()}, "r0 = make_data 0 r0 r0\nreturn r0")),
        {.state = {{"a", "out1"}}});
  const Tensor given = scalar(7);
  vm.run({{"a", given}});
  *given.data<int64_t>() = 0;
  *vm.run({})[0].tensor().data<int64_t>() = 0;
  EXPECT_EQ(values_of(vm.run({})[0]), Ints{7});
}

TEST(Host, WorkersRunWhereTheyArePinned) {
  const int processor = allowed_processors().back();
  MemoryPool memory;
  Services services(memory, ThreadConfig{.threads = 2, .worker_processors = {processor}});
  struct Meeting {
    std::latch both{2};
    Numbers allowed;
    pid_t caller = gettid();
  } meeting;
  const Context::Task task = [](void* closure, int64_t, void*) {
    auto& shared = *static_cast<Meeting*>(closure);
    if (gettid() != shared.caller) shared.allowed = allowed_processors();
    shared.both.arrive_and_wait();
  };
  services.parallel_for(&services, task, &meeting, 2, 0);
  EXPECT_EQ(meeting.allowed, Numbers{processor});
}

/// A /proc and a /sys with four cores, of which core c has processors c and c + 4.
class MadeUpSystem : public testing::Test {
 protected:
  MadeUpSystem() {
    for (const int processor : all_) {
      write(str("sys/devices/system/cpu/cpu", processor, "/topology/thread_siblings_list"),
            str(processor % 4, ",", processor % 4 + 4, "\n"));
    }
  }
  ~MadeUpSystem() override { fs::remove_all(root_); }

  void write(const std::string& path, const std::string& content) const {
    fs::create_directories((root_ / path).parent_path());
    std::ofstream(root_ / path) << content;
  }
  ThreadConfig config(const VMOptions& options) const {
    return configure_threads(options, all_, root_);
  }

  Numbers all_ = {0, 1, 2, 3, 4, 5, 6, 7};
  fs::path root_ = fs::path(testing::TempDir()) / str("supple-system-", getpid());
};

TEST_F(MadeUpSystem, PinningFillsCoresBeforeTheirSiblings) {
  EXPECT_EQ(config({}).threads, 8);
  EXPECT_EQ(config({}).worker_processors, Numbers{});
  EXPECT_EQ(config({.pin_cores = 2}).worker_processors, (Numbers{1, 4, 5}));
  EXPECT_EQ(config({.pin_one_per_core = true}).worker_processors, (Numbers{1, 2, 3}));
  EXPECT_EQ(config({.threads = 2, .pin_cores = 2}).caller_processors, (Numbers{0, 4, 5}));
  const ThreadConfig each =
      config({.mode = Mode::Throughput, .pin_cores = 3, .pin_one_per_core = true});
  EXPECT_EQ(each.caller_processors, (Numbers{0, 1, 2}));
  all_ = {2, 5, 6};
  EXPECT_EQ(config({.pin_cores = 1}).worker_processors, Numbers{6});
  EXPECT_EQ(error_of([&] { config({.pin_cores = 3}); }),
            "cannot pin to 3 cores: this thread may run on only 2");
}

TEST_F(MadeUpSystem, TheTightestQuotaOfVersion2Counts) {
  write("proc/self/cgroup", "0::/pod/app\n");
  write("sys/fs/cgroup/pod/app/cpu.max", "max 100000\n");
  EXPECT_EQ(config({}).threads, 8);
  write("sys/fs/cgroup/pod/cpu.max", "350000 100000\n");
  EXPECT_EQ(config({}).threads, 3);
  write("sys/fs/cgroup/pod/app/cpu.max", "50000 100000\n");
  EXPECT_EQ(config({}).threads, 1);
  EXPECT_EQ(config({.threads = 5}).threads, 5);
}

TEST_F(MadeUpSystem, AContainerFindsItsQuotaOfVersion1AtTheTop) {
  write("proc/self/cgroup", "4:cpuset:/other\n3:cpu,cpuacct:/docker/12ab\n");
  write("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
  write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "-1\n");
  EXPECT_EQ(config({}).threads, 8);
  write("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "200000\n");
  EXPECT_EQ(config({}).threads, 2);
}

}  // namespace
}  // namespace supple::vm::test
