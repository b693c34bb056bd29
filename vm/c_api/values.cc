#include <utility>

#include "format/shapes.h"
#include "vm/c_api/handles.h"
#include "vm/host/boundary.h"
#include "vm/host/dlpack.h"

using namespace supple;
using namespace supple::c_api;

namespace {

std::vector<Value> values_of(supple_value* const* handles, size_t count) {
  std::vector<Value> values;
  for (const supple_value* handle : list(handles, count, "the list of values")) {
    values.push_back(required(handle, "a value in the list")->value);
  }
  return values;
}

/// `tensor` was made from `source`.
supple_value* adopt(const DLTensor& source, const Tensor& tensor) {
  const bool is_copy = tensor.data() != static_cast<std::byte*>(source.data) + source.byte_offset;
  return new supple_value{tensor, is_copy};
}

/// Releases `managed` if there is no place for its `value`.
void release_unless_wanted(auto* managed, supple_value** value) {
  if (value == nullptr && managed != nullptr && managed->deleter != nullptr)
    managed->deleter(managed);
}

}  // namespace

supple_error* supple_value_borrow(const DLTensor* tensor, supple_value** value) {
  return produce(value, [&] {
    const auto deleter = [](DLManagedTensor* self) { delete self; };
    const DLTensor& source = *required(tensor, "the tensor");
    return adopt(source, Tensor::from_dlpack(new DLManagedTensor{source, nullptr, deleter}));
  });
}

supple_error* supple_value_from_dlpack(DLManagedTensor* tensor, supple_value** value) {
  release_unless_wanted(tensor, value);
  return produce(value, [&] {
    const DLTensor source = required(tensor, "the tensor")->dl_tensor;
    return adopt(source, Tensor::from_dlpack(tensor));
  });
}

supple_error* supple_value_from_dlpack_versioned(DLManagedTensorVersioned* tensor,
                                                 supple_value** value) {
  VersionedTensor* managed = VersionedTensor::of(tensor);
  release_unless_wanted(managed, value);
  return produce(value, [&] {
    const DLTensor source = required(managed, "the tensor")->is_known()
                                ? managed->dl_tensor
                                : VersionedTensor().dl_tensor;
    return adopt(source, Tensor::from_dlpack_versioned(tensor));
  });
}

supple_error* supple_value_strings(const char* const* strings, const size_t* lengths,
                                   const int64_t* shape, size_t rank, supple_value** value) {
  return produce(value, [&] {
    const std::span sizes = list(shape, rank, "the shape");
    const int64_t count = vm::byte_size(DType::U8, sizes);
    std::vector<std::string_view> views;
    for (const char* text : list(strings, count, "the list of strings")) {
      const size_t length = lengths ? *lengths++ : std::strlen(required(text, "a string"));
      views.emplace_back(list(text, length, "a string").data(), length);
    }
    return new supple_value{Tensor::of_strings({sizes.begin(), sizes.end()}, views)};
  });
}

supple_error* supple_value_none(supple_value** value) {
  return produce(value, [] { return new supple_value{}; });
}

supple_error* supple_value_sequence(supple_value* const* elements, size_t count,
                                    supple_value** value) {
  return produce(value,
                 [&] { return new supple_value{Value::sequence(values_of(elements, count))}; });
}

supple_error* supple_value_tuple(supple_value* const* fields, size_t count, supple_value** value) {
  return produce(value, [&] { return new supple_value{Value::tuple(values_of(fields, count))}; });
}

supple_error* supple_value_data(const char* constructor, supple_value* const* fields, size_t count,
                                supple_value** value) {
  return produce(value, [&] {
    return new supple_value{
        Value::data(required(constructor, "the constructor"), values_of(fields, count))};
  });
}

supple_error* supple_value_map(const supple_value* keys, const supple_value* values,
                               supple_value** value) {
  return produce(value, [&] {
    return new supple_value{Value::map(required(keys, "the vector of keys")->value.tensor(),
                                       required(values, "the vector of values")->value.tensor())};
  });
}

void supple_value_free(supple_value* value) { delete value; }

supple_kind supple_value_kind(const supple_value* value) {
  switch (value->value.kind()) {
    case Value::Kind::Tensor:
      return SUPPLE_TENSOR;
    case Value::Kind::Sequence:
      return SUPPLE_SEQUENCE;
    case Value::Kind::Tuple:
      return SUPPLE_TUPLE;
    case Value::Kind::Data:
      return SUPPLE_DATA;
    case Value::Kind::Map:
      return SUPPLE_MAP;
    case Value::Kind::None:
      break;
  }
  return SUPPLE_OPTIONAL;
}

supple_error* supple_value_view(const supple_value* value, DLTensor* view) {
  return guarded([&] {
    *required(view, "the view") = {.device = {kDLCPU, 0}};
    *view = vm::dlpack_view(required(value, "the value")->value.tensor());
  });
}

const int64_t* supple_value_shape(const supple_value* value, size_t* rank) {
  const bool is_tensor = value->value.kind() == Value::Kind::Tensor;
  *rank = is_tensor ? value->value.tensor().shape().size() : 0;
  return is_tensor ? value->value.tensor().shape().data() : nullptr;
}

const char* supple_value_string(const supple_value* value, size_t position, size_t* length) {
  std::string_view text;
  if (value->value.kind() == Value::Kind::Tensor) {
    const Tensor& tensor = value->value.tensor();
    if (tensor.dtype() == DType::String && std::cmp_less(position, tensor.size()))
      text = tensor.string(static_cast<int64_t>(position));
  }
  if (length != nullptr) *length = text.size();
  return text.data();
}

supple_error* supple_value_to_dlpack(const supple_value* value, DLManagedTensor** tensor) {
  return produce(tensor, [&] { return required(value, "the value")->value.tensor().to_dlpack(); });
}

supple_error* supple_value_to_dlpack_versioned(const supple_value* value,
                                               DLManagedTensorVersioned** tensor) {
  return produce(
      tensor, [&] { return required(value, "the value")->value.tensor().to_dlpack_versioned(); });
}

supple_error* supple_value_keep_for_stream(const supple_value* value, void* stream) {
  return guarded([&] {
    vm::for_each_tensor(required(value, "the value")->value,
                        [&](const Tensor& tensor) { tensor.keep_for_stream(stream); });
  });
}

supple_error* supple_value_to_host(const supple_value* value, supple_value** copy) {
  return produce(copy, [&] {
    return new supple_value{vm::copy_to_host(required(value, "the value")->value)};
  });
}

size_t supple_value_length(const supple_value* value) { return value->value.elements().size(); }

supple_error* supple_value_element(const supple_value* value, size_t position,
                                   supple_value** element) {
  return produce(element, [&] {
    const std::span<const Value> elements = required(value, "the value")->value.elements();
    if (position >= elements.size()) {
      throw Error(
          str("position ", position, " is out of range for ", elements.size(), " elements"));
    }
    return new supple_value{elements[position]};
  });
}

const char* supple_value_constructor(const supple_value* value) {
  return value->value.kind() == Value::Kind::Data ? value->value.constructor().c_str() : nullptr;
}
