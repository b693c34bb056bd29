#pragma once

#include <optional>
#include <span>
#include <vector>

#include "vm/interpreter/builtins.h"
#include "vm/interpreter/custom_operators.h"
#include "vm/interpreter/profiler.h"
#include "vm/interpreter/services.h"
#include "vm/interpreter/stack.h"
#include "vm/interpreter/stop_check.h"
#include "vm/loading/code.h"
#include "vm/memory/heap.h"
#include "vm/memory/reserved_memory.h"

namespace supple::vm {

/// Runs bytecode, for one thread at a time. What it is given must outlive it.
class Interpreter {
 public:
  /// `profiler` may be null.
  Interpreter(const Program& program, const Code& code, Heap& heap,
              const ThreadConfig& thread_config, Profiler* profiler,
              std::span<const CustomOperator> operators, RandomSeries& random);

  /// Calls the entry function. The caller owns the result. After an exception, no frame is left.
  /// Kernels write to `outputs` where they can. `caches` has an entry for each of the program's.
  Register run(std::span<const Register> inputs, OutputMemory& outputs, std::span<CacheUse> caches,
               StopCheck& stop);

  /// Sets aside the memory for intermediate tensors, for as long as the interpreter lives.
  void reserve() { reserved_.emplace(program_, heap_); }

  /// Frees all the memory that the next run can do without.
  void trim();

  /// Each constant as a tensor. These objects are this VM's own, so no count is shared.
  std::span<const Register> constants() const { return constants_.values(); }

 private:
  struct Call {
    const Procedure& callee;
    std::span<const Register> values;
    std::span<const int64_t> scalars;
  };

  Register execute(const Op* op, StopCheck& stop);
  // These copy an instruction's operands out of the frame. The next use overwrites the result.
  std::span<const Register> values(std::span<const int32_t> numbers, const Register* r);
  std::span<const int64_t> scalars(const Op& op, const int64_t* s);
  Call direct_call(const Op& op, const Register* r, const int64_t* s);
  Call closure_call(const Op& op, const Register* r);

  Register allocate(const Op& op, const int64_t* s);
  /// What an instruction gives that loads, allocates or moves a buffer of the device.
  Register place(const Op& op, const Register* r, const int64_t* s);
  void match_shape(const Op& op, Register tensor, int64_t* s) const;
  void run_kernel(const Op& op, const Register* r, const int64_t* s);
  void run_routine(const Op& op, const Register* r, const int64_t* s);
  Register call_custom(const Op& op, const Register* r, const int64_t* s);
  [[noreturn]] void fail_kernel(const Op& op);

  const Program& program_;
  const Code& code_;
  Heap& heap_;
  Profiler* profiler_;
  OutputMemory* outputs_ = nullptr;
  std::optional<ReservedMemory> reserved_;
  HeldList constants_;
  Stack stack_;
  Builtins builtins_;
  std::vector<CustomCaller> custom_callers_;  ///< For each of the program's custom calls.
  std::vector<AllocationHint> hints_;         ///< Of each instruction that allocates storage.
  std::vector<Register> values_;
  std::vector<int64_t> scalars_;
  Services services_;
};

}  // namespace supple::vm
