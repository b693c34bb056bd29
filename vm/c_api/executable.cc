#include "vm/c_api/handles.h"
#include "vm/host/dlpack.h"

using namespace supple;
using namespace supple::c_api;

static_assert(SUPPLE_OPTIONAL == static_cast<int>(ValueType::Kind::Optional) &&
              SUPPLE_MAP == static_cast<int>(ValueType::Kind::Map));

supple_executable::supple_executable(std::shared_ptr<const Executable> loaded)
    : executable(std::move(loaded)) {
  for (const auto& [name, type, default_constant] : executable->signature().inputs) {
    const bool omissible = default_constant || type.kind == ValueType::Kind::Optional;
    inputs.push_back({name.c_str(), describe(type), omissible ? 0 : 1});
  }
  for (const Port& port : executable->signature().outputs) {
    outputs.push_back({port.name.c_str(), describe(port.type), 1});
  }
}

const supple_type* supple_executable::describe(const ValueType& type) {
  Type& made = types_.emplace_back();
  made.text = to_string(type);
  const bool is_tensor = type.kind == ValueType::Kind::Tensor;
  const bool has_rank = is_tensor && type.shape;
  for (const Axis& axis : has_rank ? std::span(*type.shape) : std::span<const Axis>()) {
    made.shape.push_back(axis.size);
    made.axis_names.push_back(axis.name.c_str());
  }
  for (const ValueType& element : type.elements) made.elements.push_back(describe(element));
  made.view = {
      .text = made.text.c_str(),
      .kind = static_cast<supple_kind>(type.kind),
      .dtype = is_tensor ? vm::dlpack_type(type.dtype).value_or(DLDataType{}) : DLDataType{},
      .rank = has_rank ? std::ssize(made.shape) : -1,
      .shape = made.shape.data(),
      .axis_names = made.axis_names.data(),
      .element_count = made.elements.size(),
      .elements = made.elements.data(),
      .element_type = is_tensor ? info(type.dtype).name.data() : nullptr,
  };
  return &made.view;
}

supple_error* supple_executable_load(const char* path, supple_executable** executable) {
  return produce(executable, [&] {
    return new supple_executable(Executable::load(required(path, "the path")));
  });
}

supple_error* supple_executable_map(const char* path, supple_executable** executable) {
  return produce(executable, [&] {
    return new supple_executable(Executable::map(required(path, "the path")));
  });
}

supple_error* supple_executable_from_bytes(const void* bytes, size_t size,
                                           supple_executable** executable) {
  return produce(executable, [&] {
    const std::span content =
        list(static_cast<const char*>(bytes), size, "the pointer to the bytes");
    return new supple_executable(Executable::from_bytes({content.data(), size}));
  });
}

void supple_executable_free(supple_executable* executable) { delete executable; }

size_t supple_executable_input_count(const supple_executable* executable) {
  return executable->inputs.size();
}

size_t supple_executable_output_count(const supple_executable* executable) {
  return executable->outputs.size();
}

const supple_port* supple_executable_input(const supple_executable* executable, size_t position) {
  return position < executable->inputs.size() ? &executable->inputs[position] : nullptr;
}

const supple_port* supple_executable_output(const supple_executable* executable, size_t position) {
  return position < executable->outputs.size() ? &executable->outputs[position] : nullptr;
}

const char* supple_executable_metadata(const supple_executable* executable, const char* key) {
  for (const auto& [name, value] : executable->executable->signature().metadata) {
    if (key != nullptr && name == key) return value.c_str();
  }
  return nullptr;
}

const char* supple_executable_level(const supple_executable* executable) {
  return executable->executable->level().c_str();
}
