#include "vm/cuda/outputs.h"

#include <utility>

#include "format/shapes.h"

namespace supple::vm::cuda {

bool Outputs::concerns(Register value, const Tensor* buffer, bool is_state) const {
  if (is_on_device(value)) return true;
  return buffer != nullptr ? buffer->device().has_value() : !is_state && device_.keeps_outputs();
}

Tensor Outputs::convert(Register value, const Tensor* buffer, bool is_state) {
  auto& tensor = as<TensorObject>(value);
  std::vector<int64_t> shape(tensor.shape().begin(), tensor.shape().end());
  const int64_t bytes = byte_size(tensor.type, shape);
  if (buffer != nullptr && buffer->device()) {
    device_.copy(buffer->data<std::byte>(), value, bytes);
    return {tensor.type, std::move(shape), buffer->memory(), device_.number()};
  }
  if (buffer == nullptr && (is_state || device_.keeps_outputs())) {
    return {tensor.type, std::move(shape), take_or_copy(buffer_of(value), bytes, is_state),
            device_.number()};
  }
  const std::shared_ptr<std::byte> memory =
      buffer != nullptr ? buffer->memory() : host_.hand_over(host_.allocate(padded(bytes)));
  device_.copy_out(memory, value.data, bytes);
  return {tensor.type, std::move(shape), memory};
}

/// As on the host, state may keep any part of a storage, and the first other output that fills a
/// fair part of one may take it.
std::shared_ptr<std::byte> Outputs::take_or_copy(Register buffer, int64_t bytes, bool is_state) {
  Pool& pool = device_.pool();
  if (is_on_device(buffer)) {
    auto& storage = as<StorageObject>(buffer);
    MemoryBlock& block = storage.block;
    if (is_state && block.data != nullptr)
      storage.state = &taken_.emplace_front(pool.hand_over(std::exchange(block, {}), false));
    if (is_state && storage.state != nullptr) return {*storage.state, buffer.data};
    if (block.data == buffer.data && block.capacity <= 3 * bytes + 1024)
      return pool.hand_over(std::exchange(block, {}), true);
  }
  const std::shared_ptr<std::byte> copy = pool.hand_over(pool.allocate(bytes, nullptr), !is_state);
  device_.copy(copy.get(), buffer, bytes);
  return copy;
}

}  // namespace supple::vm::cuda
