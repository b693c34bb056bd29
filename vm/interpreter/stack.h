#pragma once

#include <algorithm>
#include <span>

#include "vm/loading/code.h"
#include "vm/memory/heap.h"

namespace supple::vm {

/// Recursion stops with an error at either of these limits.
inline constexpr int64_t kDeepestRecursion = 1'000'000;
inline constexpr int64_t kLargestStack = int64_t{2} << 30;

/// The frames of a run, back to back in one block that moves when it grows.
class Stack {
 public:
  /// The registers follow this header, and the slots follow them.
  struct Frame {
    const Op* call;  ///< The caller's instruction; null for the entry function.
    int64_t caller;  ///< The offset of the caller's frame.
    int32_t register_count;
    int32_t slot_count;

    Register* registers() { return reinterpret_cast<Register*>(this + 1); }
    int64_t* slots() { return reinterpret_cast<int64_t*>(registers() + register_count); }
  };

  explicit Stack(Heap& heap) : heap_(heap) {}
  Stack(const Stack&) = delete;
  Stack& operator=(const Stack&) = delete;
  ~Stack() { trim(); }

  Frame& top() { return *reinterpret_cast<Frame*>(memory_ + top_); }

  /// Opens a frame with copies of the arguments, which must lie outside the stack.
  void push(const Procedure& callee, std::span<const Register> values,
            std::span<const int64_t> scalars, const Op* call) {
    const int64_t start =
        depth_ == 0 ? 0 : top_ + frame_bytes(top().register_count, top().slot_count);
    if (depth_ == kDeepestRecursion) overflow();
    reserve(start + frame_bytes(callee.registers, callee.slots));
    const int64_t caller = std::exchange(top_, start);
    ++depth_;
    new (&top()) Frame{call, caller};
    for (const Register value : values) retain(value);
    fill(callee, values, scalars);
  }

  /// The same in place of the top frame.
  void replace(const Procedure& callee, std::span<const Register> values,
               std::span<const int64_t> scalars) {
    reserve(top_ + frame_bytes(callee.registers, callee.slots));
    for (const Register value : values) retain(value);
    release_registers();
    fill(callee, values, scalars);
  }

  /// Closes the top frame, and returns the call that opened it.
  const Op* pop() {
    release_registers();
    const Op* call = top().call;
    top_ = top().caller;
    --depth_;
    return call;
  }

  /// Closes every frame, and gives back the memory of an unusually deep run.
  void clear();
  /// Gives back all memory. No frame may be open.
  void trim();

 private:
  static int64_t frame_bytes(size_t registers, size_t slots) {
    return static_cast<int64_t>(sizeof(Frame) + registers * sizeof(Register) +
                                slots * sizeof(int64_t));
  }

  void reserve(int64_t bytes) {
    if (bytes > capacity_) [[unlikely]]
      grow(bytes);
  }

  void fill(const Procedure& callee, std::span<const Register> values,
            std::span<const int64_t> scalars) {
    Frame& frame = top();
    frame.register_count = callee.registers;
    frame.slot_count = callee.slots;
    Register* registers = frame.registers();
    int64_t* slots = frame.slots();
    for (const Register value : values) *registers++ = value;
    std::fill(registers, frame.registers() + callee.registers, Register{});
    for (const int64_t scalar : scalars) *slots++ = scalar;
  }

  void release_registers() {
    for (const Register value : std::span(top().registers(), top().register_count)) {
      heap_.release(value);
    }
  }

  void grow(int64_t bytes);
  [[noreturn]] void overflow() const;

  Heap& heap_;
  std::byte* memory_ = nullptr;
  int64_t capacity_ = 0;
  int64_t top_ = 0;
  int64_t depth_ = 0;
};

}  // namespace supple::vm
