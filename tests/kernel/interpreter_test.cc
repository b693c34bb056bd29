#include "kernel/interpreter.h"

#include <dmlc/logging.h>
#include <gtest/gtest.h>

#include "kernel/builder.h"

namespace supple::kernel {
namespace {

using Numbers = std::vector<int64_t>;

class Interpreter : public testing::Test {
 protected:
  const Buffer x = make_buffer("x", DType::I64);
  const Dim n = Dim::symbol("n");
  Builder b;
  Trace trace;

  /// Runs what was built on `numbers`, with n their count.
  Numbers run(Numbers numbers) {
    const std::array buffers{std::as_writable_bytes(std::span(numbers))};
    trace = interpret({"f", {x}, {n}, b.finish()}, buffers, Numbers{std::ssize(numbers)}, 2);
    return numbers;
  }
};

TEST_F(Interpreter, LanesReadBeforeAnyWrites) {
  b.lanes(8, n, [&](const Dim& lane) { b.store(x, lane, load(x, n - 1 - lane)); });
  EXPECT_EQ(run({1, 2, 3}), (Numbers{3, 2, 1}));
}

TEST_F(Interpreter, VariablesHaveOneValueOrOneForEachLane) {
  const Variable sums = b.declare("sums", index(0), 4), vectors = b.declare("vectors", index(0));
  b.vector_loop(n, 4, [&](const Dim& i) {
    b.assign(sums, read(sums) + load(x, i));
    b.assign(vectors, read(vectors) + 1);
  });
  b.store(x, 0, across_lanes(BinaryOp::Max, sums));
  b.store(x, 1, read(vectors));
  EXPECT_EQ(run({1, 2, 3, 4, 5}), (Numbers{6, 2, 3, 4, 5}));
}

TEST_F(Interpreter, ADotOfNibblesKeepsTwoSumsOfSixteenBits) {
  const auto word = [&](int64_t i) { return cast(load(x, i), DType::I32); };
  b.store(x, 0, cast(dot(DType::U4, word(0), word(1), word(2)), DType::I64));
  EXPECT_EQ(run({0x0f020301, 0x0201ff01, 0x00050001})[0], (5 + 2 + 30) << 16 | 0xffff);
}

TEST_F(Interpreter, SelectsAreLazyAndTheFirstFailureCounts) {
  b.loop("i", n, [&](const Dim& i) {
    const Dim j = b.let("j", load(x, i), {});
    b.store(x, i, select(condition(lt(j, n)), load(x, j), fail(DType::I64, 7, {index(j)})));
  });
  EXPECT_EQ(run({2, 8, 9}), (Numbers{9, 0, 0}));
  ASSERT_TRUE(trace.failure);
  EXPECT_EQ(trace.failure->check, 7);
  EXPECT_EQ(trace.failure->values, Numbers{8});
}

TEST_F(Interpreter, BlendsAreNot) {
  b.store(x, 0, blend(condition(eq(n, 1)), index(0), load(x, 1)));
  EXPECT_THROW(run({1}), dmlc::Error);
}

TEST_F(Interpreter, SharedNodesAreComputedOnce) {
  Expr value = reduce(BinaryOp::Add, n, [&](const Dim& r) { return load(x, r); });
  for (int i = 0; i < 60; ++i) value = value + value;
  b.store(x, 0, value);
  EXPECT_EQ(run({1, 2})[0], int64_t{3} << 60);
}

TEST_F(Interpreter, TasksCallHelpersOnTheirScratch) {
  const Buffer to = make_buffer("to", DType::I64);
  const Dim value = Dim::symbol("value");
  const auto put = std::make_shared<const Function>(Function{
      "put", {to}, {value}, {{Store{to, -1, index(value)}}, {Return{}}, {Store{to, 9, index(0)}}}});
  b.parallel(n, [&](const Dim& task) {
    const Buffer scratch = b.scratch("scratch", DType::I64, 1);
    b.call(put, {{scratch, 1}}, {task + 1});
    b.store(x, task, load(scratch, 0) * threads());
  });
  EXPECT_EQ(run({0, 0, 0}), (Numbers{2, 4, 6}));
  EXPECT_EQ(trace.calls["put"], 3);
}

}  // namespace
}  // namespace supple::kernel
