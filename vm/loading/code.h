#pragma once

#include <optional>
#include <span>
#include <vector>

#include "format/abi.h"
#include "format/program.h"
#include "vm/loading/native_library.h"

namespace supple::vm {

/// An instruction in the form that the interpreter runs. `index` differs from the bytecode's in two
/// ways: a branch holds the distance to its target, and an allocation its number in the program.
struct Op {
  Opcode opcode;
  int32_t result;
  int32_t index;
  int32_t site;
  int32_t register_count;
  int32_t slot_count;
  const int32_t* operands;  ///< The registers, then the slots.
  Kernel kernel;            ///< What a call to a kernel or a routine runs.

  std::span<const int32_t> registers() const { return {operands, operands + register_count}; }
  std::span<const int32_t> slots() const {
    return {operands + register_count, static_cast<size_t>(slot_count)};
  }
};

/// A function in the form that the interpreter runs.
struct Procedure {
  const Op* entry;
  int32_t parameters;
  int32_t registers;
  int32_t slots;
};

/// A verified program, decoded and linked with its native code. It is immutable.
class Code {
 public:
  /// Throws `Error` if this processor cannot run `program`.
  explicit Code(const Program& program);

  const Procedure& procedure(int32_t function) const { return procedures_[function]; }
  /// The most registers and slots that one instruction or one call passes.
  size_t most_operands() const { return most_operands_; }
  /// How many instructions allocate storage.
  int32_t allocations() const { return std::ssize(allocated_outputs_); }
  /// The output that is sure to start at the storage of an allocation.
  struct Output {
    int32_t number = -1;
    const Op* shaping = nullptr;  ///< Its slots hold the shape, already when that allocates.
  };
  Output allocated_output(int32_t allocation) const { return allocated_outputs_[allocation]; }

 private:
  void decode(const Instruction& instruction, int32_t position, std::span<const Kernel> kernels);

  std::optional<NativeLibrary> library_;
  std::vector<int32_t> operands_;
  std::vector<Op> ops_;
  std::vector<Procedure> procedures_;
  size_t most_operands_ = 0;
  std::vector<Output> allocated_outputs_;
};

}  // namespace supple::vm
