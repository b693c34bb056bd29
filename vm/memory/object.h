#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

#include "supple/dtype.h"
#include "vm/failure.h"
#include "vm/memory/system_memory.h"

/// The values of a running program. Each belongs to one VM, so reference counts are plain integers.
/// Arrays of varying length follow their object in the same block.
namespace supple::vm {

struct Object {
  enum class Kind : uint8_t { Storage, Tensor, Data, Closure, Sequence, Elements };

  union {
    int64_t references;
    Object* next_dead;  ///< Once nothing refers to it.
  };
  int64_t capacity;  ///< Of its own block.
  /// How deeply sequences nest within it. No reference leads to a greater height.
  int32_t height;
  Kind kind;
};

/// What a register or a field holds. The buffers of inputs and constants have no owner, since they
/// outlive the run.
struct Register {
  Object* owner = nullptr;
  std::byte* data = nullptr;
};

struct StorageObject : Object {
  static constexpr Kind kKind = Kind::Storage;

  bool on_device;
  MemoryBlock block;     ///< Without data once it is handed over to the caller.
  int64_t filled, room;  ///< Bytes that `SequenceStack` has used, and may still use.
  size_t number;         ///< That a profiler gave it, from 1; else 0.
  /// What owns the bytes in place of `block`, if they are part of the VM's state.
  const std::shared_ptr<std::byte>* state;
  bool* occupies;  ///< The flag of the reservation that has the bytes in place of `block`.
};

struct TensorObject : Object {
  static constexpr Kind kKind = Kind::Tensor;

  DType type;
  Object* storage;
  size_t rank;

  std::span<int64_t> shape() { return {reinterpret_cast<int64_t*>(this + 1), rank}; }
};

/// The layout that data values and closures share.
struct Record : Object {
  int32_t number;  ///< Of the constructor or the function.
  uint32_t field_count;
  uint32_t slot_count;

  std::span<Register> fields() { return {reinterpret_cast<Register*>(this + 1), field_count}; }
  std::span<int64_t> slots() {
    return {reinterpret_cast<int64_t*>(fields().data() + field_count), slot_count};
  }
};

struct DataObject : Record {
  static constexpr Kind kKind = Kind::Data;
};

struct ClosureObject : Record {
  static constexpr Kind kKind = Kind::Closure;
};

/// A growing array, of which each sequence that shares it sees a prefix. It always ends where the
/// longest of them does, and dies with the last.
struct Elements : Object {
  static constexpr Kind kKind = Kind::Elements;

  struct Entry {
    Register value;
    int64_t endings;  ///< How many sequences end here.
  };

  int64_t used;

  Entry* entries() { return reinterpret_cast<Entry*>(this + 1); }
  bool is_full() const {
    return static_cast<int64_t>(sizeof(Elements) + (used + 1) * sizeof(Entry)) > capacity;
  }
};

struct SequenceObject : Object {
  static constexpr Kind kKind = Kind::Sequence;

  Elements* elements;  ///< Null if the sequence is empty.
  int64_t length;

  Register operator[](int64_t position) const { return elements->entries()[position].value; }
};

template <typename T>
bool holds(Register value) {
  return value.owner != nullptr && value.owner->kind == T::kKind;
}

template <typename T>
T& as(Register value) {
  if (!holds<T>(value)) [[unlikely]] {
    fail_internally("a register holds the wrong kind of value");
  }
  return *static_cast<T*>(value.owner);
}

/// Adds a reference.
inline Register retain(Register value) {
  if (value.owner != nullptr) ++value.owner->references;
  return value;
}

/// A buffer or a tensor as a plain buffer.
inline Register buffer_of(Register value) {
  return holds<TensorObject>(value) ? Register{as<TensorObject>(value).storage, value.data} : value;
}

/// Every buffer on the device has a storage, if only to say so.
inline bool is_on_device(Register value) {
  const Register buffer = buffer_of(value);
  return holds<StorageObject>(buffer) && as<StorageObject>(buffer).on_device;
}

inline int32_t height_of(Register value) {
  return value.owner != nullptr ? value.owner->height : 0;
}

}  // namespace supple::vm
