#include <variant>

#include "vm/c_api/handles.h"
#include "vm/host/dlpack.h"

using namespace supple;
using namespace supple::c_api;

struct supple_call {
  OperatorCall& call;
};

namespace {

constexpr DLTensor kAbsent = {.device = {kDLCPU, 0}, .ndim = -1};

DLTensor describe(const TensorView& view) {
  return {.data = view.memory,
          .device = {kDLCPU, 0},
          .ndim = static_cast<int>(view.shape.size()),
          .dtype = vm::dlpack_type(view.dtype).value_or(DLDataType{}),
          .shape = const_cast<int64_t*>(view.shape.data())};
}

const NodeAttribute* find_attribute(const supple_call* call, const char* name) {
  for (const auto& [key, value] : call->call.attributes()) {
    if (name != nullptr && key == name) return &value;
  }
  return nullptr;
}

/// The items of an attribute that is a `T` or a list of them.
template <typename T>
std::span<const T> items(const supple_call* call, const char* name) {
  const NodeAttribute* attribute = find_attribute(call, name);
  if (const auto* one = std::get_if<T>(attribute)) return {one, 1};
  if (const auto* several = std::get_if<std::vector<T>>(attribute)) return *several;
  return {};
}

template <typename T>
const T* first_of(std::span<const T> all, size_t* count) {
  if (count != nullptr) *count = all.size();
  return all.empty() ? nullptr : all.data();
}

[[noreturn]] void throw_and_free(supple_error* error) {
  const std::unique_ptr<supple_error, void (*)(supple_error*)> owner(error, supple_error_free);
  const char* message = supple_error_message(error);
  switch (supple_error_code(error)) {
    case SUPPLE_CANCELLED:
      throw Cancelled(message);
    case SUPPLE_DEADLINE_EXCEEDED:
      throw DeadlineExceeded(message);
    case SUPPLE_OUT_OF_MEMORY:
      throw OutOfMemory(message);
    case SUPPLE_FAILED:
      break;
  }
  throw Error(message);
}

}  // namespace

CustomOperator c_api::adopt_operator(const supple_custom_operator& given) {
  CustomOperator made = {required(given.name, "the name of a custom operator"),
                         required(given.signature, "the signature of a custom operator")};
  if (given.compute == nullptr) return made;
  made.compute = [compute = given.compute, context = given.context](OperatorCall& call) {
    supple_call handle = {call};
    if (supple_error* error = compute(context, &handle)) throw_and_free(error);
  };
  return made;
}

supple_error* supple_error_create(const char* message) {
  return guarded([&] { throw Error(required(message, "the message")); });
}

DLTensor supple_call_input(const supple_call* call, size_t position) {
  const bool is_there = position < call->call.input_count() && call->call.has_input(position);
  return is_there ? describe(call->call.input(position)) : kAbsent;
}

DLTensor supple_call_output(const supple_call* call, size_t position) try {
  return describe(call->call.output(position));
} catch (const std::exception&) {
  return kAbsent;
}

supple_error* supple_call_resize(supple_call* call, size_t position, const int64_t* shape,
                                 size_t rank) {
  return guarded(
      [&] { required(call, "the call")->call.resize(position, list(shape, rank, "the shape")); });
}

const int64_t* supple_call_integers(const supple_call* call, const char* name, size_t* count) {
  return first_of(items<int64_t>(call, name), count);
}

const double* supple_call_reals(const supple_call* call, const char* name, size_t* count) {
  return first_of(items<double>(call, name), count);
}

const char* supple_call_text(const supple_call* call, const char* name, size_t position) {
  const std::span<const std::string> texts = items<std::string>(call, name);
  return position < texts.size() ? texts[position].c_str() : nullptr;
}

DLTensor supple_call_tensor(const supple_call* call, const char* name) {
  const auto* tensor = std::get_if<TensorView>(find_attribute(call, name));
  return tensor != nullptr ? describe(*tensor) : kAbsent;
}
