#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "supple/dtype.h"
#include "supple/export.h"

struct DLManagedTensor;
struct DLManagedTensorVersioned;

namespace supple {

/// A dense row-major array, in the host's memory or in a GPU's. Copies share the elements, which
/// live until the last copy is gone. Any thread may copy or destroy a tensor; writes to its
/// elements are for the caller to order. Functions throw `Error` on a negative dim or a size that
/// overflows.
class SUPPLE_API Tensor {
 public:
  /// Shares ownership of `memory`, which points at the first element.
  Tensor(DType dtype, std::vector<int64_t> shape, std::shared_ptr<std::byte> memory);
  /// The same for memory of the CUDA device with that number, in its primary context.
  Tensor(DType dtype, std::vector<int64_t> shape, std::shared_ptr<std::byte> memory, int device);

  /// Allocates uninitialized elements, aligned to 64 bytes.
  static Tensor empty(DType dtype, std::vector<int64_t> shape);

  /// Refers to the caller's memory, which must outlive every use. Supple writes to it only if it is
  /// given as the buffer for an output.
  static Tensor borrow(DType dtype, std::vector<int64_t> shape, const void* data);

  /// A tensor with copies of `strings`, in row-major order. There is no other way to make one of
  /// strings, and no other way to read it than `string`.
  static Tensor of_strings(std::vector<int64_t> shape, std::span<const std::string_view> strings);

  /// Takes over `managed`, also when it throws. Copies the elements only if they are strided, and
  /// then to the host.
  static Tensor from_dlpack(DLManagedTensor* managed);
  /// The same for DLPack 1, which can mark the elements read-only.
  static Tensor from_dlpack_versioned(DLManagedTensorVersioned* managed);

  /// Shares the elements with a DLPack consumer, who must call the result's deleter. Only the
  /// second takes a read-only tensor.
  DLManagedTensor* to_dlpack() const;
  DLManagedTensorVersioned* to_dlpack_versioned() const;

  /// A copy in the host's memory, or on a CUDA device; itself if it is there. A copy from a device
  /// first waits for its default stream, its blocking streams and those that VMs were given.
  Tensor to_host() const;
  Tensor to_device(int number) const;

  /// Keeps Supple from reusing or freeing the elements before a CUstream has done the work that it
  /// has been given so far. The streams that `to_host` waits for need no such call.
  void keep_for_stream(void* stream) const;

  /// Whether its producer forbids writes. It then cannot be the buffer for an output.
  bool is_read_only() const { return is_read_only_; }

  /// The CUDA device that holds the elements, if the host does not. The host cannot read those.
  std::optional<int> device() const { return device_; }
  DType dtype() const { return dtype_; }
  const std::vector<int64_t>& shape() const { return shape_; }
  int64_t size() const { return bytes_ / size_of(dtype_); }  ///< How many elements.
  int64_t bytes() const { return bytes_; }

  template <typename T = void>
  T* data() const {
    return reinterpret_cast<T*>(memory_.get());
  }

  /// The string at a row-major position. A NUL follows it, and it lives as long as the elements.
  std::string_view string(int64_t position) const;

  /// Points at the first element, and keeps the elements alive unless they are borrowed.
  const std::shared_ptr<std::byte>& memory() const { return memory_; }

 private:
  DType dtype_;
  bool is_read_only_ = false;
  std::optional<int> device_;
  int64_t bytes_;
  std::vector<int64_t> shape_;
  std::shared_ptr<std::byte> memory_;
};

/// An input or an output of a model. It is immutable, copies share their contents, and any thread
/// may copy or destroy one. Values may nest to any depth.
class SUPPLE_API Value {
 public:
  /// `None` is an empty optional. An optional that is not empty is just the value that it holds.
  enum class Kind : uint8_t { None, Tensor, Sequence, Tuple, Data, Map };

  /// An empty optional.
  Value() = default;
  Value(Tensor tensor);  // NOLINT(google-explicit-constructor): a tensor is a value.

  static Value sequence(std::vector<Value> elements);
  static Value tuple(std::vector<Value> fields);
  /// A value of an algebraic data type.
  static Value data(std::string constructor, std::vector<Value> fields);
  /// A vector of distinct int64s or strings, and a vector with a value for each. A matrix of values
  /// stands for a sequence of maps with those keys, one for each row, which is what ZipMap gives.
  static Value map(Tensor keys, Tensor values);

  Kind kind() const;
  /// Throws `Error` unless this is a tensor.
  const Tensor& tensor() const;
  /// The elements of a sequence, the fields of a tuple or a data value, or a map's keys and then
  /// its values. Others have none.
  std::span<const Value> elements() const;
  /// Throws `Error` unless this is a data value.
  const std::string& constructor() const;

 private:
  struct Node;

  Value(Kind kind, std::string constructor, std::vector<Value> elements);

  std::variant<std::monostate, Tensor, std::shared_ptr<const Node>> content_;
};

}  // namespace supple
