#include <gtest/gtest.h>
#include <malloc.h>

#include <numeric>
#include <thread>

#include "vm/assembler.h"

namespace supple::vm::test {
namespace {

VM vm_of(size_t inputs, size_t outputs, std::string_view text, const VMOptions& options = {}) {
  return VM(make_executable(assemble({inputs, any()}, {outputs, any()}, text)), options);
}

int64_t allocated_bytes() {
  const auto usage = mallinfo2();
  return static_cast<int64_t>(usage.uordblks + usage.hblkhd);
}

// Sums a, a - 1, ... 1 onto b in a tail-recursive function.
constexpr std::string_view kLoop = R"(
    r2 = call 1 r0 r1
    r2 = make_tensor i64 r2
    r2 = make_data 0 r2
    return r2
  def 2 0
    call_shapes constants
    match_values i64 r0 s0
    branch_if_zero 10 s0
    r2 = alloc_storage s15
    r3 = alloc_storage s15
    r4 = view r3 s14
    call_kernel decrement r2 r0
    call_kernel add r4 r0 r1
    kill r0 r1 r3
    tail_call 1 r2 r4
    return r1)";

// Returns 0, 1, ... a - 1, from tasks that each use b bytes of scratch.
constexpr std::string_view kCountUp = R"(
    call_shapes constants
    match_values i64 r0 s0
    match_values i64 r1 s3
    r2 = alloc_storage s15
    call_kernel store r2 s15
    match_values i64 r2 s1
    call_shapes product
    r2 = alloc_storage s2 !1
    call_kernel count_up r2 s0 s3
    r2 = make_tensor i64 r2 s0
    r2 = make_data 0 r2
    return r2)";

TEST(Interpreter, LoopsInConstantSpace) {
  VM vm = vm_of(2, 1, kLoop);
  EXPECT_EQ(values_of(vm.run({{"a", scalar(0)}, {"b", scalar(5)}})[0]), Ints{5});
  const int64_t before = allocated_bytes();
  const auto outputs = vm.run({{"a", scalar(2'000'000)}, {"b", scalar(0)}});
  EXPECT_EQ(values_of(outputs[0]), Ints{2'000'001'000'000});
  EXPECT_LT(allocated_bytes() - before, 1 << 16);
}

TEST(Interpreter, MovesViewsAndShapes) {
  Program program = assemble({any()}, {any(), any()}, R"(
    call_shapes constants
    r1 = move r0
    match_shape r1 s0 s1
    r1 = make_tensor i64 r1 s1 s0
    r2 = load_constant 0
    r2 = view r2 s15
    jump 8
    fail
    r2 = make_tensor i64 r2
    r3 = make_data 0 r1 r2
    return r3)");
  program.constants = {constant(tensor({2}, {10, 20}))};
  VM vm(make_executable(program));
  const auto outputs = vm.run({{"a", tensor({1, 3}, {1, 2, 3})}});
  EXPECT_EQ(outputs[0].tensor().shape(), (Ints{3, 1}));
  EXPECT_EQ(values_of(outputs[0]), (Ints{1, 2, 3}));
  EXPECT_EQ(values_of(outputs[1]), Ints{20});
  EXPECT_EQ(error_of([&] { vm.run({{"a", scalar(1)}}); }), "node 'first': got 0 and 2");
}

TEST(Interpreter, WidensValuesIntoSlots) {
  const auto read = [](DType type, const std::vector<uint8_t>& bytes) {
    const std::string text = str("match_values ", type, " r0 s0 s1\nfail s0 s1");
    VM vm(make_executable(assemble({any(type)}, {}, text)), {.checked = true});
    return error_of([&] { vm.run({{"a", tensor({2}, bytes, type)}}); }).substr(18);
  };
  EXPECT_EQ(read(DType::Bool, {1, 0}), "1 and 0");
  EXPECT_EQ(read(DType::U8, {255, 1}), "255 and 1");
  EXPECT_EQ(read(DType::I8, {255, 1}), "-1 and 1");
  EXPECT_EQ(read(DType::I4, {15, 7}), "-1 and 7");
  EXPECT_EQ(read(DType::I2, {2, 1}), "-2 and 1");
  EXPECT_EQ(read(DType::I16, {254, 255, 0, 1}), "-2 and 256");
  EXPECT_EQ(read(DType::U16, {254, 255, 0, 1}), "65534 and 256");
  EXPECT_EQ(read(DType::I32, {255, 255, 255, 255, 2, 0, 0, 0}), "-1 and 2");
  EXPECT_EQ(read(DType::U32, {255, 255, 255, 255, 2, 0, 0, 0}), "4294967295 and 2");
  EXPECT_EQ(read(DType::U64, std::vector<uint8_t>(16, 255)), "-1 and -1");
}

TEST(Interpreter, ClosuresSupplySlotsAndTheLastParameters) {
  VM vm = vm_of(3, 3, R"(
    match_values i64 r2 s5
    r3 = make_closure 1 r1 s5
    r4 = call 2 r3 r0
    r5 = call_closure r3 r2
    r5 = get_field 0 r5
    r6 = get_field 1 r4
    r7 = get_field 2 r4
    r8 = make_data 0 r5 r6 r7
    return r8
  def 2 1
    call_shapes constants
    r2 = alloc_storage s15
    call_kernel store r2 s0
    r2 = make_tensor i64 r2
    r3 = make_data 0 r0 r1 r2
    return r3
  def 2 0
    tail_call_closure r0 r1)");
  const auto outputs = vm.run({{"a", scalar(1)}, {"b", scalar(2)}, {"c", scalar(3)}});
  EXPECT_EQ(values_of(outputs[0]), Ints{3});
  EXPECT_EQ(values_of(outputs[1]), Ints{2});
  EXPECT_EQ(values_of(outputs[2]), Ints{3});
}

TEST(Interpreter, RecursesOverDeepData) {
  // Doubles each element of a list, without tail calls.
  VM vm(make_executable(assemble({list_type()}, {list_type()}, R"(
    r1 = call 1 r0
    r1 = make_data 0 r1
    return r1
  def 1 0
    switch 2 r0
    return r0
    call_shapes constants
    r1 = get_field 0 r0
    r2 = get_field 1 r0
    r2 = call 1 r2
    r3 = alloc_storage s15
    call_kernel add r3 r1 r1
    r3 = make_tensor i64 r3
    r3 = make_data 1 r3 r2
    return r3)")));
  constexpr int64_t kDepth = 100'000;
  Value list = Value::data("Nil", {});
  for (int64_t i = 1; i <= kDepth; ++i) list = Value::data("Cons", {scalar(i), list});
  const auto outputs = vm.run({{"a", list}});
  const Value* rest = outputs.data();
  for (int64_t i = kDepth; i > 0; --i, rest = &rest->elements()[1]) {
    ASSERT_EQ(*rest->elements()[0].tensor().data<int64_t>(), 2 * i);
  }
  EXPECT_EQ(rest->constructor(), "Nil");
}

TEST(Interpreter, StopsRunawayRecursion) {
  VM vm = vm_of(1, 0, R"(
    match_values i64 r0 s0
    branch_if_zero 3 s0
    r1 = call 0 r0
    r1 = make_data 0
    return r1)");
  EXPECT_EQ(error_of([&] { vm.run({{"a", scalar(1)}}); }),
            "recursion is too deep at 1000000 nested calls: the limits are 1000000 calls and 2 GiB "
            "of frames");
  EXPECT_TRUE(vm.run({{"a", scalar(0)}}).empty());
}

TEST(Interpreter, NamesTheFirstFailedCheckAndLeaksNothing) {
  VM vm = vm_of(1, 0, R"(
    match_values i64 r0 s0
    r1 = alloc_storage s0
    r2 = call_builtin sequence_make r0 r1
    r2 = make_closure 1 r2 s0
    r2 = call_closure r2
    return r2
  def 1 1
    call_kernel require_even s0
    r1 = make_data 0
    return r1)");
  const auto fail = [&] { return error_of([&] { vm.run({{"a", scalar(1001)}}); }); };
  EXPECT_EQ(fail(), "node 'second': bad 1001");
  const int64_t before = allocated_bytes();
  for (int run = 0; run < 2000; ++run) fail();
  EXPECT_LT(allocated_bytes() - before, 1 << 14);
  EXPECT_TRUE(vm.run({{"a", scalar(2)}}).empty());
}

TEST(Interpreter, AnEmptyOriginHasNoPrefix) {
  VM vm = vm_of(1, 0, "match_values i64 r0 s0\nfail s0 !2");
  EXPECT_EQ(error_of([&] { vm.run({{"a", scalar(-7)}}); }), "plain -7");
}

TEST(Interpreter, ReportsMisusedRegistersAsInternalErrors) {
  for (const char* text :
       {"r1 = get_field 0 r0", "r1 = call_closure r0", "match_shape r1",
        "r1 = make_data 0\nr1 = get_field 0 r1", "r1 = move r0", "r1 = make_data 1\nswitch 1 r1",
        "r1 = make_closure 0\nr1 = call_closure r1"}) {
    VM vm = vm_of(1, 0, str(text, "\nreturn r1"));
    EXPECT_TRUE(error_of([&] { vm.run({{"a", scalar(0)}}); }).starts_with("internal error"))
        << text;
  }
}

TEST(Interpreter, SurvivesAllocationsThatFail) {
  for (const bool checked : {false, true}) {
    VM vm = vm_of(2, 1, kCountUp, {.threads = 3, .checked = checked});
    const auto run = [&](int64_t n, int64_t scratch) {
      return values_of(vm.run({{"a", scalar(n)}, {"b", scalar(scratch)}})[0]);
    };
    EXPECT_EQ(error_of([&] { run(-1, 1); }),
              "node 'second': cannot allocate -8 bytes: the size is negative or overflows");
    for (const int shift : {45, 59}) {
      EXPECT_TRUE(error_of([&] {
                    run(int64_t{1} << shift, 1);
                  }).starts_with("node 'second': cannot allocate"));
    }
    EXPECT_EQ(error_of([&] { run(2, INT64_MAX); }),
              "node 'first': cannot allocate 9223372036854775807 bytes of scratch");
    EXPECT_EQ(run(0, 1), Ints{});
    Ints expected(5000);
    std::iota(expected.begin(), expected.end(), 0);
    for (const int64_t scratch : {1, 1 << 20, 100}) EXPECT_EQ(run(5000, scratch), expected);
  }
}

TEST(Interpreter, CheckedStorageIsPoisonedAndGuarded) {
  const auto poke = [](int64_t offset) {
    VM vm = vm_of(1, 1, R"(
      call_shapes constants
      match_values i64 r0 s0
      r1 = alloc_storage s15
      call_kernel poke r1 s0
      r1 = make_tensor i64 r1
      r1 = make_data 0 r1
      return r1)",
                  {.checked = true});
    return values_of(vm.run({{"a", scalar(offset)}})[0]);
  };
  EXPECT_EQ(poke(7), Ints{0x01FF'FFFF'FFFF'FFFF});
  EXPECT_EXIT(poke(8), [](int status) { return status != 0; }, "");
}

TEST(Interpreter, ConcurrentRunsTakeTurns) {
  VM vm = vm_of(2, 1, kLoop);
  std::vector<std::jthread> callers;
  for (int64_t start = 0; start < 4; ++start) {
    callers.emplace_back([&, start] {
      for (int run = 0; run < 200; ++run) {
        const auto outputs = vm.run({{"a", scalar(100)}, {"b", scalar(start)}});
        EXPECT_EQ(values_of(outputs[0]), Ints{5050 + start});
      }
    });
  }
}

TEST(Interpreter, ProfilesTheLastRun) {
  VM vm = vm_of(2, 1, kCountUp, {.profile = true});
  vm.run({{"a", scalar(9)}, {"b", scalar(1)}});
  vm.run({{"a", scalar(3)}, {"b", scalar(64)}});
  const Profile profile = vm.profile();
  ASSERT_EQ(profile.calls.size(), 2);
  const Profile::Call& last = profile.calls[1];
  EXPECT_EQ(profile.calls[0].kernel, "store");
  EXPECT_EQ(last.kernel, "count_up");
  EXPECT_EQ(last.origin, "node 'first'");
  EXPECT_EQ(last.scalars, (Ints{3, 64}));
  EXPECT_LE(profile.calls[0].start + profile.calls[0].duration, last.start);
  EXPECT_LE(last.start + last.duration, profile.total);
  EXPECT_THROW(vm_of(2, 1, kCountUp).profile(), Error);
}

}  // namespace
}  // namespace supple::vm::test
