#pragma once

#include <array>
#include <cstddef>
#include <string_view>

#include "format/bytecode.h"

/// The one table of instructions. The encoder, the verifier and the disassembler read it, and
/// tests/vm/documentation_test.cc writes it into docs/bytecode.md.
namespace supple::vm {

/// How many registers or slots an instruction takes.
struct Arity {
  size_t least;
  bool or_more = false;

  constexpr bool admits(size_t count) const { return or_more ? count >= least : count == least; }
};

inline constexpr Arity kNone = {0};
inline constexpr Arity kOne = {1};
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
  unsigned flags;
  /// Markdown, in which r is `registers` and s is `slots`. A value that is computed goes to
  /// `result`.
  std::string_view effect;

  constexpr bool has_result() const { return (flags & Result) != 0; }
  constexpr bool has_site() const { return (flags & HasSite) != 0; }
};

inline constexpr auto kOpcodes = [] {
  using enum Opcode;
  using enum OpcodeInfo::Flag;
  return std::to_array<OpcodeInfo>({
      {Move, "move", Index::None, kOne, kNone, Result, "Copies a value."},
      {LoadConstant, "load_constant", Index::Constant, kNone, kNone, Result,
       "The constant, as a tensor."},
      {AllocStorage, "alloc_storage", Index::None, kNone, kOne, Result | HasSite,
       "An uninitialized buffer of s0 bytes."},
      {View, "view", Index::None, kOne, kOne, Result, "The buffer that starts s0 bytes into r0."},
      {MakeTensor, "make_tensor", Index::ElementType, kOne, kAny, Result,
       "Buffer r0 as a tensor of shape s."},
      {MatchShape, "match_shape", Index::None, kOne, kAny, HasSite,
       "Writes the tensor's shape to s. Another rank fails, with the actual and the expected "
       "rank."},
      {MatchValues, "match_values", Index::ElementType, kOne, kAny, 0,
       "Writes the buffer's first integers or bools to s. A uint64 keeps its bits, and any bool "
       "but 0 is 1."},
      {CallShapes, "call_shapes", Index::Kernel, kNone, kNone, HasSite,
       "Runs a shape function over the frame's slots."},
      {CallKernel, "call_kernel", Index::Kernel, kAny, kAny, HasSite,
       "Runs a kernel on buffers r and scalars s."},
      {CallRoutine, "call_routine", Index::Routine, kAny, kAny, HasSite,
       "The same for a kernel that is part of the VM."},
      {CallBuiltin, "call_builtin", Index::Builtin, kAny, kAny, Result | HasSite,
       "An operation on values."},
      {Call, "call", Index::Function, kAny, kAny, Result, "Calls a function."},
      {TailCall, "tail_call", Index::Function, kAny, kAny, Leaves,
       "The same in place of this frame."},
      {MakeClosure, "make_closure", Index::Function, kAny, kAny, Result,
       "Supplies all of its slots and its last parameters."},
      {CallClosure, "call_closure", Index::None, kOneOrMore, kNone, Result,
       "Calls closure r0 with the other registers."},
      {TailCallClosure, "tail_call_closure", Index::None, kOneOrMore, kNone, Leaves,
       "The same in place of this frame."},
      {MakeData, "make_data", Index::Number, kAny, kNone, Result,
       "A data value with constructor `index`. A tuple's is 0."},
      {GetField, "get_field", Index::Number, kOne, kNone, Result, "Field `index` of a data value."},
      {BranchIfZero, "branch_if_zero", Index::Instruction, kNone, kOne, 0,
       "Goes to the target if s0 is 0."},
      {Switch, "switch", Index::Number, kOne, kNone, Leaves,
       "Skips as many instructions as r0's constructor number, which is below `index`."},
      {Jump, "jump", Index::Instruction, kNone, kNone, Leaves, "Goes to the target."},
      {Return, "return", Index::None, kOne, kNone, Leaves, "Returns a value."},
      {Kill, "kill", Index::None, kAny, kNone, 0, "Empties the registers."},
      {Fail, "fail", Index::None, kNone, kAny, HasSite | Leaves, "Fails with the values s."},
      {LoadDeviceConstant, "load_device_constant", Index::Constant, kNone, kNone, Result | Device,
       "The constant, as a buffer on the device."},
      {AllocDeviceStorage, "alloc_device_storage", Index::None, kNone, kOne,
       Result | HasSite | Device, "An uninitialized buffer of s0 bytes on the device."},
      {ToDevice, "to_device", Index::ElementType, kOne, kAny, Result | HasSite | Device,
       "Buffer r0, of shape s, on the device and aligned to 16 bytes. A copy is queued unless it "
       "is so already."},
      {ToHost, "to_host", Index::ElementType, kOne, kAny, Result | HasSite | Device,
       "The same in the host's memory. A copy waits for the device."},
      {CallDeviceKernel, "call_device_kernel", Index::Kernel, kAny, kAny, HasSite | Device,
       "As `call_kernel`, for native code that picks entries of the PTX module and queues them. "
       "Their checks fail at the next wait."},
      {CallCustom, "call_custom", Index::CustomCall, kAny, kAny, Result | HasSite,
       "Runs [the host's operator](custom-operators.md), and gives a tuple. r are the inputs that "
       "are present, and then the attributes that are tensors, by name. s has a size for each axis "
       "of each output."},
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
    {"spectrum", {2}, {5}},
    {"join_strings", {3}, {1}},
    {"print_numbers", {2}, {3}},
    {"parse_numbers", {2}, {2}},
    {"count_pieces", {3}, {2}},
    {"split_strings", {3}, {3}},
    {"translate_strings", {3}, {2}},
    {"rank_strings", {2}, {1}},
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
    {"write_cache", {3}, {2}},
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
