#include "vm/loading/verify.h"

#include <algorithm>
#include <set>
#include <utility>
#include <variant>

#include "format/instruction_set.h"
#include "format/shapes.h"
#include "supple/error.h"
#include "vm/memory/system_memory.h"

namespace supple::vm {
namespace {

/// Of registers, and of slots.
constexpr int64_t kLargestFrame = 1 << 24;

void require_below(std::string_view what, int64_t number, size_t count) {
  if (number < 0 || std::cmp_greater_equal(number, count)) {
    throw Error(str(what, " ", number, " is out of range"));
  }
}

void require_arity(const Instruction& instruction, std::string_view callee, Arity registers,
                   Arity slots) {
  const auto require = [&](std::string_view what, Arity arity, size_t count) {
    if (arity.admits(count)) return;
    throw Error(str(callee, " takes ", arity.or_more ? "at least " : "", arity.least, " ", what,
                    ", not ", count));
  };
  require("registers", registers, instruction.registers.size());
  require("slots", slots, instruction.slots.size());
}

void verify_library_call(const Instruction& call, std::string_view what,
                         std::span<const CalleeInfo> callees) {
  require_below(what, call.index, callees.size());
  const CalleeInfo& callee = callees[call.index];
  require_arity(call, callee.name, callee.registers, callee.slots);
}

void verify_function_call(const Program& program, const Instruction& call) {
  require_below("function", call.index, program.functions.size());
  const Function& callee = program.functions[call.index];
  size_t registers = callee.parameters;
  if (call.opcode == Opcode::MakeClosure) registers = std::min(registers, call.registers.size());
  require_arity(call, callee.name, {registers}, {static_cast<size_t>(callee.slot_parameters)});
}

void verify_custom_call(const Program& program, const Instruction& instruction) {
  require_below("custom call", instruction.index, program.custom_calls.size());
  const CustomCall& call = program.custom_calls[instruction.index];
  size_t registers = call.has_input.size() - std::ranges::count(call.has_input, 0);
  for (const auto& [name, value] : call.attributes) {
    if (std::holds_alternative<TensorView>(value)) ++registers;
  }
  size_t slots = 0;
  for (const CustomCall::Output& output : call.outputs) slots += output.axes.size();
  require_arity(instruction, call.name, {registers}, {slots});
}

void verify_element_type(const Instruction& instruction) {
  const std::optional<DType> type = dtype_numbered(instruction.index);
  if (!type) throw Error(str("element type ", instruction.index, " is unknown"));
  if (instruction.opcode == Opcode::MatchValues && (is_float(*type) || type == DType::String)) {
    throw Error(str("slots cannot hold ", *type));
  }
}

void verify_index(const Program& program, const Function& function,
                  const Instruction& instruction) {
  const int32_t index = instruction.index;
  switch (info_of(instruction.opcode).index) {
    case Index::None:
      return;
    case Index::Constant:
      return require_below("constant", index, program.constants.size());
    case Index::ElementType:
      return verify_element_type(instruction);
    case Index::Kernel:
      return require_below("kernel", index, program.kernels.size());
    case Index::Routine:
      return verify_library_call(instruction, "routine", kRoutines);
    case Index::Builtin:
      return verify_library_call(instruction, "builtin", kBuiltins);
    case Index::Function:
      return verify_function_call(program, instruction);
    case Index::Instruction:
      return require_below("target", index, function.code.size());
    case Index::Number:
      return require_below("number", index, INT32_MAX);
    case Index::CustomCall:
      return verify_custom_call(program, instruction);
  }
}

void verify_instruction(const Program& program, const Function& function, size_t position) {
  const Instruction& instruction = function.code[position];
  if (!is_known(instruction.opcode)) throw Error("the opcode is unknown");
  const OpcodeInfo& info = info_of(instruction.opcode);
  require_arity(instruction, info.name, info.registers, info.slots);
  for (const int32_t r : instruction.registers) require_below("register", r, function.registers);
  for (const int32_t s : instruction.slots) require_below("slot", s, function.slots);
  if (info.has_result()) require_below("register", instruction.result, function.registers);
  if (info.has_site()) require_below("site", instruction.site, program.sites.size());
  verify_index(program, function, instruction);
  if ((info.flags & OpcodeInfo::Device) != 0 && program.ptx.empty()) throw Error("there is no PTX");

  size_t furthest = position + ((info.flags & OpcodeInfo::Leaves) != 0 ? 0 : 1);
  if (instruction.opcode == Opcode::Switch) furthest += instruction.index;
  if (furthest >= function.code.size()) throw Error("control runs off the end");
}

void verify_function(const Program& program, const Function& function) {
  size_t position = 0;
  try {
    require_below("register count", function.registers, kLargestFrame);
    require_below("slot count", function.slots, kLargestFrame);
    require_below("parameter count", function.parameters, function.registers + 1);
    require_below("slot parameter count", function.slot_parameters, function.slots + 1);
    if (function.code.empty()) throw Error("control runs off the end");
    for (; position < function.code.size(); ++position) {
      verify_instruction(program, function, position);
    }
  } catch (const Error& error) {
    throw Error(str("function '", function.name, "', instruction ", position, ": ", error.what()));
  }
}

void verify_type(const Signature& signature, const ValueType& type) {
  using Kind = ValueType::Kind;
  if ((type.kind == Kind::Sequence || type.kind == Kind::Optional) && type.elements.size() != 1) {
    throw Error("a sequence or an optional must have one element type");
  }
  const auto is_tensor = [](const ValueType& part) { return part.kind == Kind::Tensor; };
  if (type.kind == Kind::Map &&
      (type.elements.size() != 2 || !std::ranges::all_of(type.elements, is_tensor))) {
    throw Error("a map must have the types of its keys and its values");
  }
  if (type.kind == Kind::Data &&
      std::ranges::count(signature.data_types, type.name, &DataDefinition::name) != 1) {
    throw Error(str("data type '", type.name, "' must be defined once"));
  }
  for (const ValueType& element : type.elements) verify_type(signature, element);
}

void verify_signature(const Program& program) {
  const Signature& signature = program.signature;
  std::set<std::string_view> names;
  for (const Port& input : signature.inputs) {
    if (!names.insert(input.name).second) throw Error(str("input '", input.name, "' is repeated"));
    verify_type(signature, input.type);
    if (!input.default_constant) continue;
    require_below("default constant", *input.default_constant, program.constants.size());
    if (input.type.kind != ValueType::Kind::Tensor ||
        input.type.dtype != program.constants[*input.default_constant].type) {
      throw Error(str("the default of input '", input.name, "' has another type"));
    }
  }
  for (const Port& output : signature.outputs) verify_type(signature, output.type);
  for (const DataDefinition& definition : signature.data_types) {
    for (const DataDefinition::Constructor& constructor : definition.constructors) {
      for (const ValueType& field : constructor.fields) verify_type(signature, field);
    }
  }
}

void verify_cache(const Signature& signature, const Cache& cache) {
  require_below("input", cache.input, signature.inputs.size());
  require_below("output", cache.output, signature.outputs.size());
  for (const Port* port : {&signature.inputs[cache.input], &signature.outputs[cache.output]})
    require_below("axis", cache.axis, port->type.shape ? port->type.shape->size() : 0);
}

void verify_constant(const Constant& constant) {
  if (byte_size(constant.type, constant.shape) == 0) return;
  if (!constant.data || reinterpret_cast<uintptr_t>(constant.data.get()) % kAlignment != 0) {
    throw Error(str("constant ", describe(constant.type, constant.shape), " has no aligned data"));
  }
}

}  // namespace

void verify(const Program& program) {
  verify_signature(program);
  for (const Constant& constant : program.constants) verify_constant(constant);
  if (!program.kernels.empty() && program.library.empty()) throw Error("kernels have no library");
  for (const Reservation& reservation : program.reservations.value_or(std::vector<Reservation>{})) {
    for (const int32_t site : reservation.sites) require_below("site", site, program.sites.size());
  }
  for (const Cache& cache : program.caches) verify_cache(program.signature, cache);
  if (program.functions.empty()) throw Error("there is no entry function");
  for (const Function& function : program.functions) verify_function(program, function);
  const Function& entry = program.functions.front();
  if (entry.parameters != std::ssize(program.signature.inputs) || entry.slot_parameters != 0) {
    throw Error("the entry function must take the inputs and nothing else");
  }
}

}  // namespace supple::vm
