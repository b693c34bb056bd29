#include "vm/memory/heap.h"

#include <algorithm>

#include "format/shapes.h"
#include "vm/cuda/device.h"
#include "vm/interpreter/profiler.h"

namespace supple::vm {
namespace {

void push(Elements& elements, Register value) {
  elements.entries()[elements.used++] = {retain(value), 0};
  elements.height = std::max(elements.height, height_of(value) + 1);
}

/// Makes the empty sequence in `held` a prefix of `elements`, and passes it on.
Register attach(Held& held, Elements& elements, int64_t length) {
  auto& sequence = as<SequenceObject>(held.get());
  sequence.elements = &elements;
  sequence.length = length;
  sequence.height = elements.height;
  ++elements.entries()[length - 1].endings;
  return held.take();
}

}  // namespace

Register Heap::make_storage(int64_t bytes, AllocationHint* hint) {
  auto& storage = make<StorageObject>();
  Held held(*this, {&storage});
  storage.block = memory_.allocate_storage(bytes, hint);
  if (profiler_ != nullptr) storage.number = profiler_->record_storage(bytes);
  return {held.take().owner, storage.block.data};
}

Register Heap::lend_storage(const std::shared_ptr<std::byte>& memory) {
  auto& storage = make<StorageObject>();
  storage.state = &memory;
  return {&storage, memory.get()};
}

Register Heap::make_device_storage(MemoryBlock block, std::byte* data, int64_t bytes) {
  auto& storage = make<StorageObject>();
  Held held(*this, {&storage});
  if (profiler_ != nullptr && bytes > 0) storage.number = profiler_->record_storage(bytes);
  storage.on_device = true;
  storage.block = block;
  return {held.take().owner, data};
}

Register Heap::occupy(std::byte* data, int64_t bytes, bool& is_taken) {
  auto& storage = make<StorageObject>();
  Held held(*this, {&storage});
  if (profiler_ != nullptr) storage.number = profiler_->record_storage(bytes);
  storage.occupies = &is_taken;
  is_taken = true;
  return {held.take().owner, data};
}

Register Heap::make_tensor(Register buffer, DType type, std::span<const int64_t> shape) {
  auto& tensor = make<TensorObject>(shape.size_bytes());
  tensor.type = type;
  tensor.storage = retain(buffer_of(buffer)).owner;
  tensor.rank = shape.size();
  std::ranges::copy(shape, tensor.shape().begin());
  return {&tensor, buffer.data};
}

Register Heap::make_tensor(DType type, std::span<const int64_t> shape, AllocationHint* hint) {
  const Held storage(*this, make_storage(byte_size(type, shape), hint));
  return make_tensor(storage.get(), type, shape);
}

template <typename T>
Register Heap::make_record(int32_t number, std::span<const Register> fields,
                           std::span<const int64_t> slots) {
  T& record = make<T>(fields.size_bytes() + slots.size_bytes());
  record.number = number;
  record.field_count = fields.size();
  record.slot_count = slots.size();
  for (size_t field = 0; field < fields.size(); ++field) {
    record.fields()[field] = retain(fields[field]);
    record.height = std::max(record.height, height_of(fields[field]));
  }
  std::ranges::copy(slots, record.slots().begin());
  return {&record};
}

Register Heap::make_data(int32_t constructor, std::span<const Register> fields) {
  return make_record<DataObject>(constructor, fields, {});
}

Register Heap::make_closure(int32_t function, std::span<const Register> captured,
                            std::span<const int64_t> slots) {
  return make_record<ClosureObject>(function, captured, slots);
}

Register Heap::make_sequence(std::span<const Register> elements) {
  Held result(*this, {&make<SequenceObject>()});
  if (elements.empty()) return result.take();
  auto& array = make<Elements>(elements.size() * sizeof(Elements::Entry));
  for (const Register element : elements) push(array, element);
  return attach(result, array, array.used);
}

Register Heap::append(const SequenceObject& sequence, Register element) {
  Held result(*this, {&make<SequenceObject>()});
  Elements* array = sequence.elements;
  // An element that refers to the array is at least as high as it, and would close a cycle.
  if (array == nullptr || array->used != sequence.length || array->is_full() ||
      height_of(element) >= array->height) {
    array = &make<Elements>(2 * (sequence.length + 2) * sizeof(Elements::Entry));
    for (int64_t position = 0; position < sequence.length; ++position) {
      push(*array, sequence[position]);
    }
  }
  push(*array, element);
  return attach(result, *array, array->used);
}

Register Heap::prefix(const SequenceObject& sequence, int64_t length) {
  Held result(*this, {&make<SequenceObject>()});
  return length == 0 ? result.take() : attach(result, *sequence.elements, length);
}

/// The dead form a list, so the C++ stack stays flat however deep the value is.
void Heap::destroy(Object* object) {
  Object* dead = object;
  dead->next_dead = nullptr;
  const auto drop = [&](Object* child) {
    if (child != nullptr && --child->references == 0) child->next_dead = std::exchange(dead, child);
  };
  const auto detach = [&](Elements& array, int64_t length) {
    Elements::Entry* entries = array.entries();
    --entries[length - 1].endings;
    while (array.used > 0 && entries[array.used - 1].endings == 0) {
      drop(entries[--array.used].value.owner);
    }
    if (array.used == 0) free(&array);
  };
  while (dead != nullptr) {
    object = std::exchange(dead, dead->next_dead);
    if (object->kind == Object::Kind::Storage) {
      const auto& storage = *static_cast<StorageObject*>(object);
      if (profiler_ != nullptr) profiler_->record_release(storage.number);
      if (storage.occupies != nullptr) *storage.occupies = false;
      if (storage.block.data != nullptr) {
        storage.on_device ? device_->pool().release(storage.block)
                          : memory_.release_storage(storage.block);
      }
    } else if (object->kind == Object::Kind::Tensor) {
      drop(static_cast<TensorObject*>(object)->storage);
    } else if (object->kind == Object::Kind::Sequence) {
      const auto& sequence = *static_cast<SequenceObject*>(object);
      if (sequence.elements != nullptr) detach(*sequence.elements, sequence.length);
    } else {
      for (const Register field : static_cast<Record*>(object)->fields()) drop(field.owner);
    }
    free(object);
  }
}

}  // namespace supple::vm
