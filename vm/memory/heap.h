#pragma once

#include <new>
#include <span>
#include <utility>
#include <vector>

#include "vm/memory/memory_pool.h"
#include "vm/memory/object.h"
#include "vm/memory/run_strings.h"

namespace supple::vm {

class Profiler;
namespace cuda {
class Device;
}

/// Makes and destroys the objects of one VM. The caller owns the one reference to each result, and
/// keeps its references to the arguments. A function that throws has changed nothing.
class Heap {
 public:
  explicit Heap(bool checked, std::shared_ptr<std::pmr::memory_resource> host = {})
      : memory_(checked, std::move(host)) {}

  MemoryPool& memory() { return memory_; }
  RunStrings& strings() { return strings_; }

  /// Tells `profiler` of each storage that is made or destroyed from now on.
  void report_to(Profiler* profiler) { profiler_ = profiler; }

  /// Null unless the program is for a GPU.
  cuda::Device* device() const { return device_; }
  void use_device(cuda::Device* device) { device_ = device; }

  void release(Register value) {
    if (value.owner != nullptr && --value.owner->references == 0) destroy(value.owner);
  }

  Register make_storage(int64_t bytes, AllocationHint* hint = nullptr);
  /// Storage for `memory`, which belongs to the VM's state and must outlive the result.
  Register lend_storage(const std::shared_ptr<std::byte>& memory);
  /// Storage on the device that starts at `data`. It takes over `block`, which holds `bytes`, if
  /// that is not empty; else the memory must outlive it.
  Register make_device_storage(MemoryBlock block, std::byte* data, int64_t bytes = 0);
  /// Storage for `bytes` at `data`, which must outlive it. It keeps `is_taken` set while it lives.
  Register occupy(std::byte* data, int64_t bytes, bool& is_taken);
  Register make_tensor(Register buffer, DType type, std::span<const int64_t> shape);
  /// A tensor with uninitialized storage of its own.
  Register make_tensor(DType type, std::span<const int64_t> shape, AllocationHint* hint = nullptr);
  Register make_data(int32_t constructor, std::span<const Register> fields);
  Register make_closure(int32_t function, std::span<const Register> captured,
                        std::span<const int64_t> slots);
  Register make_sequence(std::span<const Register> elements);
  /// `sequence` followed by `element`, in amortized constant time.
  Register append(const SequenceObject& sequence, Register element);
  /// The first `length` elements of `sequence`, in constant time.
  Register prefix(const SequenceObject& sequence, int64_t length);

 private:
  template <typename T>
  T& make(size_t trailing_bytes = 0) {
    const MemoryBlock block = memory_.allocate(static_cast<int64_t>(sizeof(T) + trailing_bytes));
    T& object = *new (block.data) T();
    object.references = 1;
    object.capacity = block.capacity;
    object.kind = T::kKind;
    return object;
  }

  template <typename T>
  Register make_record(int32_t number, std::span<const Register> fields,
                       std::span<const int64_t> slots);
  void free(Object* object) {
    memory_.release({reinterpret_cast<std::byte*>(object), object->capacity});
  }
  void destroy(Object* object);

  MemoryPool memory_;
  RunStrings strings_{memory_};
  Profiler* profiler_ = nullptr;
  cuda::Device* device_ = nullptr;
};

/// Owns one reference until the end of a scope.
class Held {
 public:
  Held(Heap& heap, Register value) : heap_(heap), value_(value) {}
  Held(const Held&) = delete;
  Held& operator=(const Held&) = delete;
  ~Held() { heap_.release(value_); }

  Register get() const { return value_; }
  /// Passes the reference on to the caller.
  Register take() { return std::exchange(value_, {}); }

 private:
  Heap& heap_;
  Register value_;
};

/// Owns a reference to each of its values.
class HeldList {
 public:
  explicit HeldList(Heap& heap) : heap_(heap) {}
  HeldList(const HeldList&) = delete;
  HeldList& operator=(const HeldList&) = delete;
  ~HeldList() { pop(values_.size()); }

  std::span<const Register> values() const { return values_; }

  /// Takes over the caller's reference, also when it throws.
  void push(Register value) {
    Held held(heap_, value);
    values_.push_back(value);
    held.take();
  }

  void pop(size_t count) {
    for (; count > 0; --count) {
      heap_.release(values_.back());
      values_.pop_back();
    }
  }

 private:
  Heap& heap_;
  std::vector<Register> values_;
};

}  // namespace supple::vm
