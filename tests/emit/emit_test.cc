// Lowered IR in its text form, and the bytecode that it becomes.

#include "emit/emit.h"

#include <gtest/gtest.h>

#include <map>
#include <string>
#include <vector>

#include "ir/text.h"
#include "ops/definition.h"

namespace supple::emit {
namespace {

using Kernels = std::map<std::string, KernelInfo>;

Emitted emitted(const std::string& text, const Kernels& kernels = {}) {
  return emit(ir::parse(text, ops::find), kernels);
}

/// The functions and the messages of the sites, as the disassembler prints them.
std::string listing(const Emitted& result) {
  const std::string text = disassemble(result.program);
  return text.substr(text.find("\nfunction"));
}

constexpr const char* kOneKernel = R"ir(
  kernel @divide[n](%a: i64[n]) -> i64[n] { div(neg(%a), %a) }

  def @main(%x: i64[?]) -> (y: i64[?]) {
    %0 = match_shape(%x) : i64[n] from "input"
    %1: shape_function = shape_function<data_independent> {
      require(n != 3, "n is {}", n) from "check"
      bytes = 8 * n
    }
    apply_shapes(%1)
    %2: storage = alloc_storage(bytes) from "result"
    %3: i64[n] = alloc_tensor(%2, 0)
    invoke @divide[n](%0, %3) from "negation", "division"
    kill(%2)
    (%3,)
  })ir";

TEST(Emit, ATensorIsABareBufferUntilItLeaves) {
  const Emitted result = emitted(kOneKernel, {{"divide", {.failures = {"", "division by zero"}}}});
  EXPECT_EQ(listing(result), R"(
function @main: 6 registers (1 passed), 2 slots (0 passed)
     0  match_shape r0 s0  ; site 0, input
     1  r1 = move r0
     2  call_shapes shapes.0  ; site 1, check
     3  r2 = alloc_storage s1  ; site 2, result
     4  r3 = move r2
     5  call_kernel divide r1 r3 s0  ; site 3, negation
     6  kill r2
     7  r5 = make_tensor int64 r3 s0
     8  r4 = make_data 0 r5
     9  return r4

site 0: expected a tensor of rank 1
site 1: n is {}
site 4: division by zero
)");
  ASSERT_EQ(result.shape_kernels.size(), 1);
  EXPECT_EQ(result.shape_kernels[0].slots.size(), 2);
  ASSERT_EQ(result.allocation_sites.size(), 1);
  EXPECT_EQ(result.program.sites.at(result.allocation_sites.begin()->second).origin, "result");
}

TEST(Emit, EachCheckOfAKernelNamesItsOwnNode) {
  const vm::Program program =
      emitted(kOneKernel,
              {{"divide", {.failures = {"overflow", "division by zero"}, .principal = 1}}})
          .program;
  ASSERT_EQ(program.work.size(), 1);
  const vm::Work& work = program.work[0];
  EXPECT_EQ(work.origins, (std::vector<std::string>{"division", "negation"}));
  EXPECT_EQ(program.sites.at(work.site).origin, "negation");
  EXPECT_EQ(program.sites.at(work.site + 1).origin, "division");
  EXPECT_EQ(program.sites.at(work.site + 1).message, "division by zero");
}

TEST(Emit, ARoutineNeedsNoNativeCode) {
  const Emitted result = emitted(
      kOneKernel,
      {{"divide", {.routine = vm::Routine::SortRows, .routine_scalars = 1, .failures = {""}}}});
  EXPECT_EQ(result.program.kernels, std::vector<std::string>{"shapes.0"});
  EXPECT_NE(listing(result).find("call_routine sort_rows r1 r3 s0"), std::string::npos);
}

TEST(Emit, OnlyACallThatComesLastIsATailCall) {
  EXPECT_EQ(listing(emitted(R"ir(
    type List { Nil, Cons(f32[], List) }

    def @last(%list: List, %seen: f32[]) -> f32[] {
      match %list {
        Nil => { %seen }
        Cons(%head, %tail) => { @last(%tail, %head) }
      }
    }

    def @main(%list: List) -> (y: f32[]) { (@last(%list, f32[] {0}),) })ir")),
            R"(
function @main: 4 registers (1 passed), 0 slots (0 passed)
     0  r1 = load_constant c0 float32[]
     1  r2 = call @last r0 r1
     2  r3 = make_data 0 r2
     3  return r3

function @last: 7 registers (2 passed), 0 slots (0 passed)
     0  switch 2 r0
     1  jump -> 3
     2  jump -> 5
     3  r3 = make_tensor float32 r1
     4  return r3
     5  r4 = get_field 0 r0
     6  r5 = get_field 1 r0
     7  tail_call @last r5 r4
)");
}

TEST(Emit, TheSignatureHasDefaultsAndOnlyTheDataTypesThatPortsHold) {
  const vm::Program program = emitted(R"ir(
    type Unused { Nothing }
    type Box { Full(i64[2]) }

    def @main(%box: Box, %bias: f32[] = f32[] {1.5}) -> (y: Box) { (%box,) })ir")
                                  .program;
  const Signature& signature = program.signature;
  ASSERT_EQ(signature.inputs.size(), 2);
  EXPECT_FALSE(signature.inputs[0].default_constant);
  const vm::Constant& bias = program.constants.at(signature.inputs[1].default_constant.value());
  EXPECT_EQ(*reinterpret_cast<const float*>(bias.data.get()), 1.5F);
  ASSERT_EQ(signature.data_types.size(), 1);
  EXPECT_EQ(to_string(signature.data_types[0].constructors.at(0).fields.at(0)), "int64[2]");
}

TEST(Emit, RefusesAnOperatorThatIsNotInAKernel) {
  const ir::Module module =
      ir::parse("def @main(%x: f32[]) -> (y: f32[]) { (neg(%x),) }", ops::find);
  EXPECT_ANY_THROW(emit(module, {}));
}

}  // namespace
}  // namespace supple::emit
