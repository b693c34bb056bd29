#include <cstdlib>
#include <iomanip>
#include <sstream>

#include "format/instruction_set.h"
#include "format/program.h"
#include "format/shapes.h"
#include "supple/error.h"

namespace supple::vm {
namespace {

template <typename List>
bool has(const List& list, int32_t index) {
  return index >= 0 && index < std::ssize(list);
}

/// An index that is out of range prints as its number, so a program that the verifier refuses can
/// still be read.
std::string index_text(const Program& program, Index kind, int32_t index) {
  if (kind == Index::Constant && has(program.constants, index)) {
    const Constant& constant = program.constants[index];
    return str("c", index, " ", describe(constant.type, constant.shape));
  }
  if (const auto type = dtype_numbered(index); kind == Index::ElementType && type)
    return str(*type);
  if (kind == Index::Kernel && has(program.kernels, index)) return program.kernels[index];
  if (kind == Index::Routine && has(kRoutines, index)) return str(kRoutines[index].name);
  if (kind == Index::Builtin && has(kBuiltins, index)) return str(kBuiltins[index].name);
  if (kind == Index::CustomCall && has(program.custom_calls, index)) {
    return program.custom_calls[index].name;
  }
  if (kind == Index::Function && has(program.functions, index)) {
    return "@" + program.functions[index].name;
  }
  return str(kind == Index::Instruction ? "-> " : "", index);
}

void print(std::ostream& out, const Program& program, const Instruction& instruction) {
  if (!is_known(instruction.opcode)) {
    out << "opcode " << static_cast<int>(instruction.opcode);
    return;
  }
  const OpcodeInfo& info = info_of(instruction.opcode);
  if (info.has_result()) out << "r" << instruction.result << " = ";
  out << info.name;
  if (info.index != Index::None) out << " " << index_text(program, info.index, instruction.index);
  for (const int32_t r : instruction.registers) out << " r" << r;
  for (const int32_t s : instruction.slots) out << " s" << s;
  if (info.has_site() && has(program.sites, instruction.site)) {
    const std::string& origin = program.sites[instruction.site].origin;
    out << "  ; site " << instruction.site << (origin.empty() ? "" : ", ") << origin;
  }
}

}  // namespace

int64_t capability_needed(const Program& program) {
  constexpr std::string_view kDirective = ".target sm_";
  const std::string& ptx = program.ptx;
  const size_t found = ptx.find(kDirective);
  return found == std::string::npos ? 0 : std::strtol(&ptx[found + kDirective.size()], nullptr, 10);
}

std::string disassemble(const Program& program) {
  std::ostringstream out;
  out << "target " << program.arch;
  for (const std::string& feature : program.features) out << " +" << feature;
  if (!program.ptx.empty()) out << ", cuda sm_" << capability_needed(program);
  out << "\n";
  for (const Port& input : program.signature.inputs) {
    out << "input " << input.name << ": " << to_string(input.type);
    if (input.default_constant) out << " = c" << *input.default_constant;
    out << "\n";
  }
  for (const Port& output : program.signature.outputs) {
    out << "output " << output.name << ": " << to_string(output.type) << "\n";
  }
  for (const Function& function : program.functions) {
    out << "\nfunction @" << function.name << ": " << function.registers << " registers ("
        << function.parameters << " passed), " << function.slots << " slots ("
        << function.slot_parameters << " passed)\n";
    for (size_t position = 0; position < function.code.size(); ++position) {
      out << std::setw(6) << position << "  ";
      print(out, program, function.code[position]);
      out << "\n";
    }
  }
  if (!program.sites.empty()) out << "\n";
  for (size_t number = 0; number < program.sites.size(); ++number) {
    const FailureSite& site = program.sites[number];
    if (!site.message.empty()) out << "site " << number << ": " << site.message << "\n";
  }
  return out.str();
}

}  // namespace supple::vm
