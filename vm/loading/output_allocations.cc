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

bool writes_slots(const Instruction& instruction) {
  return instruction.opcode == Opcode::CallShapes || instruction.opcode == Opcode::MatchShape ||
         instruction.opcode == Opcode::MatchValues;
}

/// What made a register's value, behind any moves, and what last gave it a shape.
struct Origin {
  const Instruction* maker = nullptr;
  const Instruction* shaping = nullptr;
};

}  // namespace

/// Only code that leads straight to a return is searched: once it starts, it runs once and to its
/// end, or the run fails.
std::vector<OutputAllocation> find_output_allocations(const Program& program) {
  const std::vector<Instruction>& code = program.functions[0].code;
  std::vector<OutputAllocation> found;
  if (is_recursive(program)) return found;

  std::map<int32_t, Origin> origins;
  std::map<const Instruction*, std::vector<Origin>> fields;
  for (const Instruction& each : code) {
    if (each.opcode == Opcode::MakeData) {
      for (const int32_t field : each.registers) fields[&each].push_back(origins[field]);
    } else if (each.opcode == Opcode::Return) {
      int32_t output = 0;
      for (const auto [maker, shaping] : fields[origins[each.registers[0]].maker]) {
        if (maker != nullptr && maker->opcode == Opcode::AllocStorage) {
          found.push_back({static_cast<size_t>(maker - code.data()), output});
          if (shaping != nullptr && std::none_of(maker, shaping, writes_slots))
            found.back().shaping = shaping - code.data();
        }
        ++output;
      }
    }
    const OpcodeInfo& info = info_of(each.opcode);
    if (each.opcode == Opcode::Move) {
      origins[each.result] = origins[each.registers[0]];
    } else if (each.opcode == Opcode::MakeTensor) {
      origins[each.result] = {origins[each.registers[0]].maker, &each};
    } else if (info.has_result()) {
      origins[each.result] = {&each};
    }
    if (info.index == Index::Instruction || (info.flags & OpcodeInfo::Leaves) != 0) origins.clear();
  }
  return found;
}

}  // namespace supple::vm
