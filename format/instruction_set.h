#pragma once

#include <array>
#include <cstddef>
#include <string_view>

#include "format/bytecode.h"

/// The operands of every instruction, for the encoder, the verifier and the disassembler.
namespace supple::vm {

/// How many registers or slots an instruction takes.
struct Arity {
  size_t least;
  bool or_more = false;

  constexpr bool admits(size_t count) const { return or_more ? count >= least : count == least; }
};

inline constexpr Arity kAny = {0, true};
inline constexpr Arity kOneOrMore = {1, true};

/// What an instruction's `index` refers to.
enum class Index : uint8_t {
  None,
  Constant,
  ElementType,
  Kernel,
  Routine,
  Builtin,
  Function,
  Instruction,
  Number,
  CustomCall,
};

struct OpcodeInfo {
  enum Flag : uint8_t {
    Result = 1,   ///< It writes register `result`.
    HasSite = 2,  ///< `site` is a site, or the first of those for its checks.
    Leaves = 4,   ///< Control never simply goes on to the next instruction.
    Device = 8,   ///< Only a program with PTX may have it.
  };

  Opcode opcode;
  std::string_view name;
  Index index;
  Arity registers;
  Arity slots;
  unsigned flags = 0;

  constexpr bool has_result() const { return (flags & Result) != 0; }
  constexpr bool has_site() const { return (flags & HasSite) != 0; }
};

inline constexpr auto kOpcodes = [] {
  using enum Opcode;
  using enum OpcodeInfo::Flag;
  return std::to_array<OpcodeInfo>({
      {Move, "move", Index::None, {1}, {0}, Result},
      {LoadConstant, "load_constant", Index::Constant, {0}, {0}, Result},
      {AllocStorage, "alloc_storage", Index::None, {0}, {1}, Result | HasSite},
      {View, "view", Index::None, {1}, {1}, Result},
      {MakeTensor, "make_tensor", Index::ElementType, {1}, kAny, Result},
      {MatchShape, "match_shape", Index::None, {1}, kAny, HasSite},
      {MatchValues, "match_values", Index::ElementType, {1}, kAny},
      {CallShapes, "call_shapes", Index::Kernel, {0}, {0}, HasSite},
      {CallKernel, "call_kernel", Index::Kernel, kAny, kAny, HasSite},
      {CallRoutine, "call_routine", Index::Routine, kAny, kAny, HasSite},
      {CallBuiltin, "call_builtin", Index::Builtin, kAny, kAny, Result | HasSite},
      {Call, "call", Index::Function, kAny, kAny, Result},
      {TailCall, "tail_call", Index::Function, kAny, kAny, Leaves},
      {MakeClosure, "make_closure", Index::Function, kAny, kAny, Result},
      {CallClosure, "call_closure", Index::None, kOneOrMore, {0}, Result},
      {TailCallClosure, "tail_call_closure", Index::None, kOneOrMore, {0}, Leaves},
      {MakeData, "make_data", Index::Number, kAny, {0}, Result},
      {GetField, "get_field", Index::Number, {1}, {0}, Result},
      {BranchIfZero, "branch_if_zero", Index::Instruction, {0}, {1}},
      {Switch, "switch", Index::Number, {1}, {0}, Leaves},
      {Jump, "jump", Index::Instruction, {0}, {0}, Leaves},
      {Return, "return", Index::None, {1}, {0}, Leaves},
      {Kill, "kill", Index::None, kAny, {0}},
      {Fail, "fail", Index::None, {0}, kAny, HasSite | Leaves},
      {LoadDeviceConstant, "load_device_constant", Index::Constant, {0}, {0}, Result | Device},
      {AllocDeviceStorage,
       "alloc_device_storage",
       Index::None,
       {0},
       {1},
       Result | HasSite | Device},
      {ToDevice, "to_device", Index::ElementType, {1}, kAny, Result | HasSite | Device},
      {ToHost, "to_host", Index::ElementType, {1}, kAny, Result | HasSite | Device},
      {CallDeviceKernel, "call_device_kernel", Index::Kernel, kAny, kAny, HasSite | Device},
      {CallCustom, "call_custom", Index::CustomCall, kAny, kAny, Result | HasSite},
  });
}();

/// The operands of a routine or a builtin.
struct CalleeInfo {
  std::string_view name;
  Arity registers;
  Arity slots;
};

/// In the order of `Routine`.
inline constexpr auto kRoutines = std::to_array<CalleeInfo>({
    {"top_k", {2}, {5}},
    {"non_zero", {3}, {1}},
    {"non_max_suppression", {6}, {4}},
    {"sort_rows", {2}, {3}},
    {"fourier", {2}, {2}},
    {"determinant", {2}, {2}},
    {"inverse", {2}, {2}},
    {"random_key", {2}, {1}},
});

/// In the order of `Builtin`.
inline constexpr auto kBuiltins = std::to_array<CalleeInfo>({
    {"sequence_make", kAny, {0}},
    {"sequence_append", {2}, {0}},
    {"sequence_insert", {2}, {1}},
    {"sequence_erase", {1}, {1}},
    {"sequence_at", {1}, {1}},
    {"sequence_length", {1}, {0}},
    {"sequence_concat", {1}, {2}},
    {"rank", {1}, {0}},
    {"sequence_stack", {2}, {1}},
});

static_assert([] {
  for (size_t number = 0; number < kOpcodes.size(); ++number) {
    if (static_cast<size_t>(kOpcodes[number].opcode) != number) return false;
  }
  return true;
}());

constexpr bool is_known(Opcode opcode) { return static_cast<size_t>(opcode) < kOpcodes.size(); }
constexpr const OpcodeInfo& info_of(Opcode opcode) { return kOpcodes[static_cast<size_t>(opcode)]; }

}  // namespace supple::vm
