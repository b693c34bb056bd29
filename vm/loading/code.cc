#include "vm/loading/code.h"

#include <algorithm>

#include "format/instruction_set.h"
#include "vm/loading/output_allocations.h"
#include "vm/routines/routines.h"

namespace supple::vm {

Code::Code(const Program& program) {
  std::vector<Kernel> kernels;
  if (!program.library.empty()) {
    const NativeLibrary& library = library_.emplace(program.library);
    for (const std::string& symbol : program.kernels) kernels.push_back(library.find(symbol));
  }

  // Both arrays get their final size first, since the decoded form points into them.
  size_t op_count = 0;
  size_t operand_count = 0;
  for (const Function& function : program.functions) {
    op_count += function.code.size();
    for (const Instruction& instruction : function.code) {
      const size_t count = instruction.registers.size() + instruction.slots.size();
      operand_count += count;
      most_operands_ = std::max(most_operands_, count);
    }
    most_operands_ = std::max<size_t>(most_operands_, function.parameters);
  }
  ops_.reserve(op_count);
  operands_.reserve(operand_count);

  for (const Function& function : program.functions) {
    procedures_.push_back(
        {ops_.data() + ops_.size(), function.parameters, function.registers, function.slots});
    int32_t position = 0;
    for (const Instruction& instruction : function.code) decode(instruction, position++, kernels);
  }

  for (const auto& [position, output, shaping] : find_output_allocations(program)) {
    allocated_outputs_[ops_[position].index] = {output, shaping ? &ops_[*shaping] : nullptr};
  }
}

void Code::decode(const Instruction& instruction, int32_t position,
                  std::span<const Kernel> kernels) {
  Op op = {.opcode = instruction.opcode,
           .result = instruction.result,
           .index = instruction.index,
           .site = instruction.site,
           .register_count = static_cast<int32_t>(instruction.registers.size()),
           .slot_count = static_cast<int32_t>(instruction.slots.size()),
           .operands = operands_.data() + operands_.size()};
  operands_.insert(operands_.end(), instruction.registers.begin(), instruction.registers.end());
  operands_.insert(operands_.end(), instruction.slots.begin(), instruction.slots.end());

  const Index kind = info_of(op.opcode).index;
  if (kind == Index::Kernel) op.kernel = kernels[op.index];
  if (kind == Index::Routine) op.kernel = routine_kernel(static_cast<Routine>(op.index));
  if (kind == Index::Instruction) op.index -= position;
  if (op.opcode == Opcode::AllocStorage || op.opcode == Opcode::AllocDeviceStorage) {
    op.index = allocations();
    allocated_outputs_.emplace_back();
  }
  ops_.push_back(op);
}

}  // namespace supple::vm
