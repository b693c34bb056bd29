#include "supple/value.h"

#include <algorithm>
#include <utility>

#include "format/shapes.h"
#include "supple/error.h"
#include "vm/memory/system_memory.h"

namespace supple {

Tensor::Tensor(DType dtype, std::vector<int64_t> shape, std::shared_ptr<std::byte> memory)
    : dtype_(dtype),
      bytes_(vm::byte_size(dtype, shape)),
      shape_(std::move(shape)),
      memory_(std::move(memory)) {
  if (dtype == DType::String) throw Error("a tensor of strings comes from Tensor::of_strings");
}

Tensor::Tensor(DType dtype, std::vector<int64_t> shape, std::shared_ptr<std::byte> memory,
               int device)
    : Tensor(dtype, std::move(shape), std::move(memory)) {
  device_ = device;
}

Tensor Tensor::empty(DType dtype, std::vector<int64_t> shape) {
  const vm::MemoryBlock block = vm::allocate_block(vm::padded(vm::byte_size(dtype, shape)));
  return {dtype, std::move(shape), {block.data, [block](std::byte*) { vm::free_block(block); }}};
}

Tensor Tensor::borrow(DType dtype, std::vector<int64_t> shape, const void* data) {
  auto* first = static_cast<std::byte*>(const_cast<void*>(data));
  return {dtype, std::move(shape), {std::shared_ptr<void>(), first}};
}

/// In the layout of format/string_tensor.cc.
Tensor Tensor::of_strings(std::vector<int64_t> shape, std::span<const std::string_view> strings) {
  const int64_t count = std::ssize(strings);
  if (vm::byte_size(DType::String, shape) != count * size_of(DType::String)) {
    throw Error(
        str(count, " strings do not fill a tensor of ", vm::describe(DType::String, shape)));
  }
  int64_t end = (count + 1) * size_of(DType::I64);
  int64_t bytes = end;
  for (const std::string_view text : strings) bytes += std::ssize(text) + 1;
  Tensor made(DType::I64, std::move(shape), empty(DType::U8, {bytes}).memory());
  made.dtype_ = DType::String;
  auto* offset = made.data<int64_t>();
  for (const std::string_view text : strings) {
    *offset++ = end;
    *std::ranges::copy(text, made.data<char>() + end).out = '\0';
    end += std::ssize(text) + 1;
  }
  *offset = end;
  return made;
}

struct Value::Node {
  Kind kind;
  std::string constructor;
  std::vector<Value> elements;
  Node* next_dead = nullptr;

  /// Deleting a node drops its children. Those that die are queued for the outermost call, so the
  /// C++ stack stays flat however deep the value is.
  static void destroy(Node* node) {
    thread_local Node* dead = nullptr;
    thread_local bool draining = false;
    node->next_dead = std::exchange(dead, node);
    if (std::exchange(draining, true)) return;
    while (dead != nullptr) delete std::exchange(dead, dead->next_dead);
    draining = false;
  }
};

Value::Value(Tensor tensor) : content_(std::move(tensor)) {}

Value::Value(Kind kind, std::string constructor, std::vector<Value> elements)
    : content_(std::shared_ptr<const Node>(
          new Node{kind, std::move(constructor), std::move(elements)}, Node::destroy)) {}

Value Value::sequence(std::vector<Value> elements) {
  return {Kind::Sequence, "", std::move(elements)};
}

Value Value::tuple(std::vector<Value> fields) { return {Kind::Tuple, "", std::move(fields)}; }

Value Value::data(std::string constructor, std::vector<Value> fields) {
  return {Kind::Data, std::move(constructor), std::move(fields)};
}

Value Value::map(Tensor keys, Tensor values) {
  const std::vector<int64_t>& shape = values.shape();
  const bool fits =
      (shape.size() == 1 || shape.size() == 2) && keys.shape() == std::vector{shape.back()};
  if (!fits || keys.device() || values.device()) {
    throw Error(
        str("a map needs a vector of keys and a value for each, in the host's memory, but has the "
            "keys ",
            vm::describe(keys.dtype(), keys.shape()), " and the values ",
            vm::describe(values.dtype(), shape)));
  }
  return {Kind::Map, "", {std::move(keys), std::move(values)}};
}

Value::Kind Value::kind() const {
  if (std::holds_alternative<Tensor>(content_)) return Kind::Tensor;
  const auto* node = std::get_if<std::shared_ptr<const Node>>(&content_);
  return node != nullptr && *node ? (*node)->kind : Kind::None;
}

const Tensor& Value::tensor() const {
  if (kind() != Kind::Tensor) throw Error("the value is not a tensor");
  return std::get<Tensor>(content_);
}

std::span<const Value> Value::elements() const {
  if (kind() == Kind::None || kind() == Kind::Tensor) return {};
  return std::get<std::shared_ptr<const Node>>(content_)->elements;
}

const std::string& Value::constructor() const {
  if (kind() != Kind::Data) throw Error("the value is not of an algebraic data type");
  return std::get<std::shared_ptr<const Node>>(content_)->constructor;
}

}  // namespace supple
