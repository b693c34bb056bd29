// Schedules do what a kernel's plan and its packing say. The interpreter runs them.

#include <cmath>

#include "kernel/interpreter.h"
#include "passes/text.h"
#include "schedule/schedule.h"

namespace supple::testing {
namespace {

using Floats = std::vector<float>;

/// Runs the one kernel of `module`, which has no dims.
Floats run(const ir::Module& module, const char* target, std::vector<Floats> buffers) {
  const ir::Function& function = module.functions.begin()->second;
  buffers.emplace_back(*product(function.body.result->tensor().shape).constant());
  std::vector<std::span<std::byte>> memory;
  for (Floats& buffer : buffers) memory.push_back(std::as_writable_bytes(std::span(buffer)));
  interpret(schedule::schedule_kernel(function, {target::parse(target)}), memory, {});
  return buffers.back();
}

TEST(Plan, AnAttentionReadsOnlyTheValuesInItsRangeOfKeys) {
  const ir::Module module = parse(R"(
    kernel @k(%q: f32[1, 1, 1], %k: f32[1, 1, 4], %v: f32[1, 4, 1]) -> f32[1, 1, 1] {
      %s = matmul(%q, %k)
      %total = reduce(%s, by=add, axes=2)
      %p = div(%s, %total)
      %y = matmul(%p, %v)
      stage gemm(%s)
      stage rows(%total)
      stage attention(%y) producers(%p) scores(%s) values(%v) keys[1, 3]
      %y
    })");
  EXPECT_EQ(run(module, "cpu", {{1}, {0, 1, 3, 0}, {NAN, 4, 8, NAN}}), Floats{7});
}

TEST(Plan, PanelsOfAnyWidthMultiplyOnAnyTarget) {
  const ir::Module module = parse(R"(
    kernel @k(%a: f32[1, 2], %b: f32[2, 2, 4]) -> f32[1, 5] {
      %y = matmul_packed(%a, %b, kernel=fma, width=4, columns=5)
      stage gemm(%y)
      %y
    })");
  const Floats panels{1, 2, 3, 4, 6, 7, 8, 9, 5, 0, 0, 0, 10, 0, 0, 0};
  for (const char* target : {"cpu,lanes=2", "cpu,lanes=8", "cpu,lanes=32"}) {
    EXPECT_EQ(run(module, target, {{1, 100}, panels}), (Floats{601, 702, 803, 904, 1005}))
        << target;
  }
}

}  // namespace
}  // namespace supple::testing
