#include "vm/loading/output_allocations.h"

#include <algorithm>
#include <map>

#include "format/instruction_set.h"

namespace supple::vm {
namespace {

bool is_recursive(const Program& program) {
  return std::ranges::any_of(program.functions, [](const Function& function) {
    return std::ranges::any_of(function.code, [](const Instruction& each) {
      return info_of(each.opcode).index == Index::Function && each.index == 0;
    });
  });
}

}  // namespace

/// Only code that leads straight to a return is searched: once it starts, it runs once and to its
/// end, or the run fails.
std::vector<int32_t> find_output_allocations(const Program& program) {
  const std::vector<Instruction>& code = program.functions[0].code;
  std::vector<int32_t> outputs(code.size(), -1);
  if (is_recursive(program)) return outputs;

  // What made each register's value, behind any moves and instructions that only give it a shape.
  std::map<int32_t, const Instruction*> makers;
  std::map<const Instruction*, std::vector<const Instruction*>> field_makers;
  for (const Instruction& each : code) {
    if (each.opcode == Opcode::MakeData) {
      for (const int32_t field : each.registers) field_makers[&each].push_back(makers[field]);
    } else if (each.opcode == Opcode::Return) {
      int32_t output = 0;
      for (const Instruction* maker : field_makers[makers[each.registers[0]]]) {
        if (maker && maker->opcode == Opcode::AllocStorage) outputs[maker - code.data()] = output;
        ++output;
      }
    }
    const OpcodeInfo& info = info_of(each.opcode);
    const bool passes_on = each.opcode == Opcode::Move || each.opcode == Opcode::MakeTensor;
    if (info.has_result()) makers[each.result] = passes_on ? makers[each.registers[0]] : &each;
    if (info.index == Index::Instruction || (info.flags & OpcodeInfo::Leaves) != 0) makers.clear();
  }
  return outputs;
}

}  // namespace supple::vm
