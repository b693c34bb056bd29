#include "vm/loading/verify.h"

#include <gtest/gtest.h>

#include "vm/assembler.h"

namespace supple::vm::test {
namespace {

TEST(Verifier, RefusesBadInstructions) {
  for (const auto& [text, problem] : std::map<std::string, std::string>{
           {"r16 = move r0", "register 16 is out of range"},
           {"kill r-1", "register -1 is out of range"},
           {"r0 = alloc_storage s16", "slot 16 is out of range"},
           {"r0 = view r0", "view takes 1 slots, not 0"},
           {"tail_call_closure", "tail_call_closure takes at least 1 registers, not 0"},
           {"r0 = load_constant 0", "constant 0 is out of range"},
           {"r0 = make_tensor 14 r0", "element type 14 is unknown"},
           {"match_values f32 r0", "slots cannot hold float32"},
           {"call_kernel 99", "kernel 99 is out of range"},
           {"call_routine 99", "routine 99 is out of range"},
           {"call_routine top_k r0", "top_k takes 2 registers, not 1"},
           {"r0 = call_builtin sequence_at r0", "sequence_at takes 1 slots, not 0"},
           {"tail_call 2", "function 2 is out of range"},
           {"r0 = call 1 s0", "f1 takes 1 registers, not 0"},
           {"r0 = call 1 r0", "f1 takes 1 slots, not 0"},
           {"r0 = make_closure 1 r0 r0 s0", "f1 takes 1 registers, not 2"},
           {"r0 = get_field -1 r0", "number -1 is out of range"},
           {"jump 2", "target 2 is out of range"},
           {"switch 2 r0", "control runs off the end"},
           {"fail !3", "site 3 is out of range"},
           {"call_shapes product !3", "site 3 is out of range"},
           {"call_shapes product !4", "site 4 is out of range"},
       }) {
    const Program program = assemble({}, {}, text + "\nreturn r0\ndef 1 1\nreturn r0");
    EXPECT_EQ(error_of([&] { verify(program); }), "function 'f0', instruction 0: " + problem);
  }
}

TEST(Verifier, RefusesBadPrograms) {
  using Damage = std::function<void(Program&)>;
  for (const auto& [problem, damage] : std::vector<std::pair<std::string, Damage>>{
           {"control runs off", [](Program& p) { p.functions[0].code = {{Opcode::Kill}}; }},
           {"control runs off", [](Program& p) { p.functions[0].code.clear(); }},
           {"opcode is unknown", [](Program& p) { p.functions[0].code[0].opcode = Opcode{200}; }},
           {"parameter count 17", [](Program& p) { p.functions[0].parameters = 17; }},
           {"must take the inputs", [](Program& p) { p.functions[0].parameters = 0; }},
           {"no entry function", [](Program& p) { p.functions.clear(); }},
           {"no library", [](Program& p) { p.library.clear(); }},
           {"no aligned data", [](Program& p) { p.constants = {{DType::F32, {1}}}; }},
           {"negative dim", [](Program& p) { p.constants = {{DType::F32, {-1}}}; }},
           {"default constant 0", [](Program& p) { p.signature.inputs[0].default_constant = 0; }},
           {"'List' must be defined", [](Program& p) { p.signature.data_types.clear(); }},
       }) {
    Program program = assemble({list_type()}, {}, "return r0");
    damage(program);
    const std::string message = error_of([&] { make_executable(program); });
    EXPECT_THROW(make_executable(program), InternalError);
    EXPECT_TRUE(message.starts_with("internal error")) << message;
    EXPECT_NE(message.find(problem), std::string::npos) << message;
  }
}

TEST(Disassembler, NamesOperands) {
  Program program = assemble({any()}, {}, R"(
    r1 = load_constant 0
    call_kernel add r1 r0 s2 !1
    branch_if_zero 0 s2
    tail_call 0 r1)");
  program.constants = {constant(tensor({2}, {1, 2}))};
  const std::string text = make_executable(program)->disassemble();
  EXPECT_NE(text.find(R"(
function @f0: 16 registers (1 passed), 16 slots (0 passed)
     0  r1 = load_constant c0 int64[2]
     1  call_kernel add r1 r0 s2  ; site 1, node 'second'
     2  branch_if_zero -> 0 s2
     3  tail_call @f0 r1
)"),
            std::string::npos)
      << text;
}

}  // namespace
}  // namespace supple::vm::test
