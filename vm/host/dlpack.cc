#include "vm/host/dlpack.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

#include "supple/error.h"

namespace supple {
namespace {

struct TypeCode {
  DType type;
  uint8_t code;
};

// The numbers are the codes that DLPack gained after version 0.6. It packs the types that are
// narrower than a byte and Supple does not, so those have no entry.
constexpr auto kTypeCodes = std::to_array<TypeCode>({
    {DType::F16, kDLFloat},
    {DType::F32, kDLFloat},
    {DType::F64, kDLFloat},
    {DType::I8, kDLInt},
    {DType::I16, kDLInt},
    {DType::I32, kDLInt},
    {DType::I64, kDLInt},
    {DType::U8, kDLUInt},
    {DType::U16, kDLUInt},
    {DType::U32, kDLUInt},
    {DType::U64, kDLUInt},
    {DType::BF16, kDLBfloat},
    {DType::Bool, 6},
    {DType::F8E4M3FN, 10},
    {DType::F8E4M3FNUZ, 11},
    {DType::F8E5M2, 12},
    {DType::F8E5M2FNUZ, 13},
    {DType::F8E8M0, 14},
});

DType element_type(DLDataType type) {
  for (const auto [dtype, code] : kTypeCodes) {
    if (type.code == code && type.bits == info(dtype).bits && type.lanes == 1) return dtype;
  }
  throw Error(str("the DLPack element type with code ", +type.code, ", ", +type.bits, " bits and ",
                  type.lanes, " lanes is not supported"));
}

bool is_dense(const DLTensor& tensor) {
  if (tensor.strides == nullptr) return true;
  int64_t step = 1;
  for (int axis = tensor.ndim - 1; axis >= 0; --axis) {
    if (tensor.shape[axis] != 1 && tensor.strides[axis] != step) return false;
    step *= tensor.shape[axis];
  }
  return true;
}

/// Copies the elements of `source`, whose `strides` count elements, in row-major order.
Tensor compact(const Tensor& source, const int64_t* strides) {
  const std::vector<int64_t>& shape = source.shape();
  const int64_t width = size_of(source.dtype());
  Tensor result = Tensor::empty(source.dtype(), shape);
  std::vector<int64_t> position(shape.size());
  int64_t offset = 0;
  for (int64_t written = 0; written < result.bytes(); written += width) {
    std::memcpy(result.data<std::byte>() + written, source.data<std::byte>() + offset * width,
                width);
    for (size_t axis = shape.size(); axis-- > 0;) {
      offset += strides[axis];
      if (++position[axis] < shape[axis]) break;
      offset -= strides[axis] * shape[axis];
      position[axis] = 0;
    }
  }
  return result;
}

/// `source` over a copy, on the host, of all the device memory that its strides span.
Tensor fetch(const Tensor& source, const int64_t* strides) {
  int64_t before = 0, after = 0;
  for (const int64_t extent : source.shape()) {
    const int64_t reach = *strides++ * (extent - 1) * size_of(source.dtype());
    (reach < 0 ? before : after) += std::abs(reach);
  }
  const Tensor span =
      Tensor(DType::U8, {before + after + size_of(source.dtype())},
             {source.memory(), source.data<std::byte>() - before}, source.device().value_or(0))
          .to_host();
  return {source.dtype(), source.shape(), {span.memory(), span.data<std::byte>() + before}};
}

/// A tensor that a consumer holds, and releases through `managed`.
template <typename Managed>
struct Exported {
  explicit Exported(Tensor shared) : tensor(std::move(shared)), strides(tensor.shape().size(), 1) {
    // The axes of an empty tensor may be too long to multiply.
    for (size_t axis = strides.size(); tensor.bytes() > 0 && axis-- > 1;)
      strides[axis - 1] = strides[axis] * tensor.shape()[axis];
    managed.dl_tensor.strides = strides.data();
    managed.manager_ctx = this;
    managed.deleter = release;
  }

  static void release(Managed* self) { delete static_cast<Exported*>(self->manager_ctx); }

  Tensor tensor;
  std::vector<int64_t> strides;
  Managed managed = {.dl_tensor = vm::dlpack_view(tensor)};
};

template <typename Managed>
std::shared_ptr<Managed> take_over(Managed* managed) {
  if (managed == nullptr) throw Error("the DLPack tensor is null");
  return {managed, [](Managed* self) {
            if (self->deleter != nullptr) self->deleter(self);
          }};
}

/// What keeps the elements of `managed` alive. Supple's own go back to their first owner, which is
/// what `keep_for_stream` acts on.
template <typename Managed>
std::shared_ptr<void> owner_of(const std::shared_ptr<Managed>& managed) {
  if (managed->deleter != Exported<Managed>::release) return managed;
  return static_cast<Exported<Managed>*>(managed->manager_ctx)->tensor.memory();
}

/// The elements of `source`, which `owner` keeps alive.
Tensor share(const DLTensor& source, const std::shared_ptr<void>& owner) {
  const bool on_device = source.device.device_type == kDLCUDA;
  if (!on_device && source.device.device_type != kDLCPU &&
      source.device.device_type != kDLCUDAHost) {
    throw Error(str("the DLPack tensor is on device type ", source.device.device_type,
                    ", not in host memory or on a CUDA device"));
  }
  if (source.ndim < 0 || (source.ndim > 0 && source.shape == nullptr)) {
    throw Error(str("the DLPack tensor has rank ", source.ndim, " and no such shape"));
  }
  Tensor tensor(element_type(source.dtype), {source.shape, source.shape + source.ndim},
                {owner, static_cast<std::byte*>(source.data) + source.byte_offset});
  if (on_device)
    tensor = {tensor.dtype(), tensor.shape(), tensor.memory(), source.device.device_id};
  if (tensor.bytes() == 0 || is_dense(source)) return tensor;
  if (source.data == nullptr) throw Error("the DLPack tensor has no data");
  return compact(on_device ? fetch(tensor, source.strides) : tensor, source.strides);
}

}  // namespace

std::optional<DLDataType> vm::dlpack_type(DType type) {
  const auto* entry = std::ranges::find(kTypeCodes, type, &TypeCode::type);
  if (entry == kTypeCodes.end()) return std::nullopt;
  return DLDataType{entry->code, static_cast<uint8_t>(info(type).bits), 1};
}

DLTensor vm::dlpack_view(const Tensor& tensor) {
  const std::optional<DLDataType> type = dlpack_type(tensor.dtype());
  if (!type) throw Error(str("DLPack cannot hold ", tensor.dtype(), " elements"));
  return {.data = tensor.data(),
          .device = {tensor.device() ? kDLCUDA : kDLCPU, tensor.device().value_or(0)},
          .ndim = static_cast<int>(tensor.shape().size()),
          .dtype = *type,
          .shape = const_cast<int64_t*>(tensor.shape().data())};
}

Tensor Tensor::from_dlpack(DLManagedTensor* managed) {
  const auto owner = take_over(managed);
  return share(owner->dl_tensor, owner_of(owner));
}

Tensor Tensor::from_dlpack_versioned(DLManagedTensorVersioned* managed) {
  const auto owner = take_over(VersionedTensor::of(managed));
  if (!owner->is_known()) {
    throw Error(
        str("the DLPack tensor has version ", owner->major, ".", owner->minor, ", and not 1"));
  }
  Tensor tensor = share(owner->dl_tensor, owner_of(owner));
  tensor.is_read_only_ = (owner->flags & VersionedTensor::kReadOnly) != 0;
  return tensor;
}

DLManagedTensor* Tensor::to_dlpack() const {
  if (is_read_only_) throw Error("a read-only tensor needs DLPack's versioned form");
  return &(new Exported<DLManagedTensor>(*this))->managed;
}

DLManagedTensorVersioned* Tensor::to_dlpack_versioned() const {
  auto* managed = &(new Exported<VersionedTensor>(*this))->managed;
  // The codes of 8-bit floats came with version 1.1.
  managed->minor = is_float(dtype_) && size_of(dtype_) == 1 ? 1 : 0;
  managed->flags = is_read_only_ ? VersionedTensor::kReadOnly : 0;
  return managed->handle();
}

}  // namespace supple
