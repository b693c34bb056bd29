#include "supple/value.h"

#include <utility>

#include "format/shapes.h"
#include "supple/error.h"
#include "vm/memory/system_memory.h"

namespace supple {

Tensor::Tensor(DType dtype, std::vector<int64_t> shape, std::shared_ptr<std::byte> memory)
    : dtype_(dtype),
      bytes_(vm::byte_size(dtype, shape)),
      shape_(std::move(shape)),
      memory_(std::move(memory)) {}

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
