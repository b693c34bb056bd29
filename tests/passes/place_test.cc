// Placement on a device.

#include <string>

#include "ops/family.h"
#include "passes/text.h"

namespace supple::testing {
namespace {

/// The kernel calls and transfers of a function in order, where only `sin` lacks a schedule.
/// An input or a parameter may be anywhere, so it always gets a transfer, which may do nothing.
std::string steps(const std::string& text, const std::string& function = "main") {
  const auto has_schedule = [](const ir::Function& kernel) {
    return ops::as_op(kernel.body.result, ops::kSin) == nullptr;
  };
  const ir::Module module = passes::place_on_device(passes::fuse(parse(text), false), has_schedule);
  ir::verify(module);
  EXPECT_EQ(canonical(parse(ir::print(module))), canonical(module));
  std::string found;
  for_each_binding(module.functions.at(function).body, [&](const ir::Var& var) {
    if (const auto* transfer = var->as<ir::Transfer>()) {
      const char* way = transfer->to_device ? "in " : "out ";
      found += transfer->value->as<ir::Constant>() ? "weight " : way;
    }
    const auto* call = var->as<ir::Call>();
    const ir::Function* kernel = call ? &module.functions.at(call->function) : nullptr;
    if (!kernel || !kernel->is_kernel) return;
    found +=
        str(kernel->body.result->as<ir::Apply>()->op->name, kernel->on_device ? " " : "@host ");
  });
  return found;
}

TEST(Place, InputsMoveOnceAndBeforeTheFirstKernel) {
  EXPECT_EQ(steps(R"(
    def @main(%x: f32[n, 2], %y: f32[n, 2]) -> (z: f32[n, 2]) {
      (mul(add(sub(neg(%x), %y), %x), f32[2] {2, 3}),)
    })"),
            "in in neg sub add weight mul ");
}

TEST(Place, AKernelWithoutAScheduleRunsOnTheHostAndItsReadersShareOneCopy) {
  EXPECT_EQ(steps(R"(
    def @main(%x: f32[n]) -> (z: f32[n]) {
      %wave = sin(neg(%x))
      (add(abs(%wave), %wave),)
    })"),
            "in neg out sin@host in abs add ");
}

TEST(Place, ASizeStaysOnTheHostUnlessItDependsOnTheDevice) {
  const std::string rest = R"(
      match_values(reduce(%lengths, by=max, axes=[0])) : [k in [0, 9]]
      (if k > 3 { neg(%x) } else { %x },)
    })";
  EXPECT_EQ(steps("def @main(%x: f32[n], %lengths: i64[b]) -> (z: f32[n]) {" + rest),
            "in out reduce@host neg ");
  EXPECT_EQ(steps("def @main(%x: f32[n]) -> (z: f32[n]) { %lengths = cast(%x, dtype=i64)" + rest),
            "in cast reduce out neg ");
}

TEST(Place, ALoopCountsOnTheHostAndItsStateMovesBeforeIt) {
  const std::string text = R"(
    def @loop[n, trips](%x: f32[n], %count: i64[]) -> (f32[n], i64[]) {
      if trips == 0 { (%x, %count) } else { @loop[n, trips - 1](neg(%x), add(%count, %count)) }
    }
    def @main(%x: f32[n]) -> (z: f32[n], count: i64[]) { @loop[n, n](%x, i64[] {1}) })";
  EXPECT_EQ(steps(text), "in ");
  EXPECT_EQ(steps(text, "loop"), "in neg out add@host ");
}

}  // namespace
}  // namespace supple::testing
