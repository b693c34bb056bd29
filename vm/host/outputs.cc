#include <forward_list>
#include <iterator>

#include "format/shapes.h"
#include "supple/error.h"
#include "vm/cuda/device.h"
#include "vm/cuda/outputs.h"
#include "vm/host/boundary.h"

namespace supple::vm {
namespace {

using Kind = ValueType::Kind;

/// Whether the caller may keep all of `block` for the sake of `bytes` of it.
bool is_worth_keeping(MemoryBlock block, int64_t bytes) {
  return block.capacity <= 3 * bytes + 1024;
}

/// The run is over, so the first output in a block may take it. All later ones are copied before
/// the caller can write to any.
std::shared_ptr<std::byte> take_or_copy(Register buffer, int64_t bytes, MemoryPool& memory) {
  if (holds<StorageObject>(buffer) && !memory.checked()) {
    MemoryBlock& block = as<StorageObject>(buffer).block;
    const bool aligned = reinterpret_cast<uintptr_t>(buffer.data) % kAlignment == 0;
    if (block.data != nullptr && aligned && is_worth_keeping(block, bytes)) {
      return {memory.hand_over(std::exchange(block, {})), buffer.data};
    }
  }
  const MemoryBlock copy = memory.allocate(padded(bytes));
  std::copy_n(buffer.data, bytes, copy.data);
  return memory.hand_over(copy);
}

void require_room(TensorObject& tensor, const Tensor& buffer, const Heap& heap) {
  if (const std::string problem = misplacement(buffer, heap); !problem.empty())
    throw Error("its buffer is out of reach: " + problem);
  if (byte_size(tensor.type, tensor.shape()) > buffer.bytes()) {
    throw Error(str("it is ", describe(tensor.type, tensor.shape()),
                    ", and its buffer has room for ", buffer.size(), " elements"));
  }
}

/// Puts an output into the caller's `buffer`, unless a kernel has written it there.
std::shared_ptr<std::byte> deliver(const std::byte* data, int64_t bytes, const Tensor& buffer) {
  if (data != buffer.data()) std::copy_n(data, bytes, buffer.data<std::byte>());
  return buffer.memory();
}

/// Converts outputs in post-order. Finished values wait in `done_` for their parent.
class Exporter {
 public:
  Exporter(const Signature& signature, Heap& heap)
      : signature_(signature), heap_(heap), memory_(heap.memory()) {
    if (heap.device() != nullptr) device_.emplace(*heap.device(), memory_);
    done_.reserve(signature.outputs.size());
  }

  /// `buffer` may be null.
  void convert(Register value, const Port& port, const Tensor* buffer, bool is_state) {
    port_ = &port;
    buffer_ = buffer;
    is_state_ = is_state;
    visit(value, port.type);
    while (!path_.empty()) {
      Parent& parent = path_.back();
      if (parent.visited == parent.count) {
        finish(parent);
        path_.pop_back();
      } else if (const int64_t child = parent.visited++; holds<SequenceObject>(parent.value)) {
        visit(as<SequenceObject>(parent.value)[child], parent.types[0]);
      } else {
        visit(as<DataObject>(parent.value).fields()[child], parent.types[child]);
      }
    }
  }

  std::vector<Value> take() { return std::move(done_); }

 private:
  struct Parent {
    Register value;
    Kind kind;
    std::span<const ValueType> types;
    const std::string* constructor = nullptr;
    int64_t count = 0;
    int64_t visited = 0;
  };

  void visit(Register value, const ValueType& type) {
    if (type.kind == Kind::Tensor) {
      done_.emplace_back(convert_tensor(value));
      return;
    }
    Parent parent = {value, type.kind, type.elements};
    if (type.kind == Kind::Sequence || type.kind == Kind::Optional) {
      parent.count = as<SequenceObject>(value).length;
      require(type.kind == Kind::Sequence || parent.count <= 1);
    } else {
      const auto& data = as<DataObject>(value);
      if (type.kind == Kind::Data) {
        const auto& constructors = constructors_of(signature_, type);
        require(data.number < std::ssize(constructors));
        parent.constructor = &constructors[data.number].name;
        parent.types = constructors[data.number].fields;
      }
      parent.count = data.field_count;
      require(parent.count == std::ssize(parent.types));
    }
    path_.push_back(parent);
  }

  Tensor convert_strings(Register value) {
    const std::span<const int64_t> shape = as<TensorObject>(value).shape();
    const int64_t bytes = byte_size(DType::String, shape);
    const Held on_host(heap_,
                       is_on_device(value) ? heap_.device()->to_host(value, bytes) : retain(value));
    const auto* numbers = reinterpret_cast<const int64_t*>(on_host.get().data);
    std::vector<std::string_view> strings(bytes / size_of(DType::String));
    for (std::string_view& text : strings) text = heap_.strings().text_of(*numbers++);
    return Tensor::of_strings({shape.begin(), shape.end()}, strings);
  }

  Tensor convert_tensor(Register value) {
    auto& tensor = as<TensorObject>(value);
    const std::span<const int64_t> shape = tensor.shape();
    try {
      if (tensor.type == DType::String) return convert_strings(value);
      if (buffer_ != nullptr) require_room(tensor, *buffer_, heap_);
      if (device_ && device_->concerns(value, buffer_, is_state_))
        return device_->convert(value, buffer_, is_state_);
      return {tensor.type, {shape.begin(), shape.end()}, memory_for(tensor, buffer_of(value))};
    } catch (const Error& error) {
      fail_at(str("output '", port_->name, "'"), error);
    }
  }

  std::shared_ptr<std::byte> memory_for(TensorObject& tensor, Register buffer) {
    if (buffer_ != nullptr)
      return deliver(buffer.data, byte_size(tensor.type, tensor.shape()), *buffer_);
    // State may keep any part of a storage, and share it with other state: only caches are written,
    // and their storage is their own.
    if (is_state_ && holds<StorageObject>(buffer) && !memory_.checked()) {
      auto& storage = as<StorageObject>(buffer);
      if (storage.block.data != nullptr) {
        storage.state = &taken_.emplace_front(memory_.hand_over(std::exchange(storage.block, {})));
      }
      if (storage.state != nullptr) return {*storage.state, buffer.data};
    }
    return take_or_copy(buffer, byte_size(tensor.type, tensor.shape()), memory_);
  }

  void finish(const Parent& parent) {
    if (parent.kind == Kind::Optional) {
      if (parent.count == 0) done_.emplace_back();
      return;
    }
    const auto first = done_.end() - parent.count;
    std::vector<Value> children(std::make_move_iterator(first),
                                std::make_move_iterator(done_.end()));
    done_.erase(first, done_.end());
    if (parent.kind == Kind::Data) {
      done_.push_back(Value::data(*parent.constructor, std::move(children)));
    } else if (parent.kind == Kind::Map) {
      if (device_) heap_.device()->wait();
      done_.push_back(Value::map(children[0].tensor().to_host(), children[1].tensor().to_host()));
    } else if (parent.kind == Kind::Tuple) {
      done_.push_back(Value::tuple(std::move(children)));
    } else {
      done_.push_back(Value::sequence(std::move(children)));
    }
  }

  void require(bool fits) const {
    if (!fits) fail_internally(str("output '", port_->name, "' does not have its declared type"));
  }

  const Signature& signature_;
  Heap& heap_;
  MemoryPool& memory_;
  std::optional<cuda::Outputs> device_;
  const Port* port_ = nullptr;
  const Tensor* buffer_ = nullptr;
  bool is_state_ = false;
  std::forward_list<std::shared_ptr<std::byte>> taken_;  ///< The storages that became state.
  std::vector<Parent> path_;
  std::vector<Value> done_;
};

}  // namespace

Value export_value(const Signature& signature, const Port& port, Register value, Heap& heap) {
  Exporter exporter(signature, heap);
  exporter.convert(value, port, nullptr, false);
  return exporter.take().front();
}

std::vector<Value> export_outputs(const Signature& signature, Register tuple,
                                  std::span<const Tensor* const> buffers, const CarriedState& state,
                                  Heap& heap) {
  const std::span<const Register> outputs = as<DataObject>(tuple).fields();
  if (outputs.size() != signature.outputs.size()) {
    fail_internally("the entry function returns the wrong number of outputs");
  }
  Exporter exporter(signature, heap);
  for (size_t number = 0; number < outputs.size(); ++number) {
    exporter.convert(outputs[number], signature.outputs[number],
                     buffers.empty() ? nullptr : buffers[number], state.keeps(number));
  }
  return exporter.take();
}

}  // namespace supple::vm
