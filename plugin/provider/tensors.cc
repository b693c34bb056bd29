#include "plugin/provider/tensors.h"

#include <algorithm>

#include "supple/error.h"

namespace supple::plugin {

Tensor to_tensor(const Ort::ConstValue& value) {
  const Ort::TensorTypeAndShapeInfo described = value.GetTensorTypeAndShapeInfo();
  const std::optional<DType> type = dtype_numbered(described.GetElementType());
  if (!type) throw Error(str("the element type ", described.GetElementType(), " is not supported"));
  const auto* data = static_cast<const uint8_t*>(value.GetTensorRawData());
  if (!is_packed(*type)) return Tensor::borrow(*type, described.GetShape(), data);

  Tensor tensor = Tensor::empty(*type, described.GetShape());
  const int bits = info(*type).bits;
  for (int64_t i = 0; i < tensor.size(); ++i)
    tensor.data<uint8_t>()[i] = data[i * bits / 8] >> (i * bits % 8) & ((1 << bits) - 1);
  return tensor;
}

void store(const Tensor& tensor, void* memory) {
  auto* out = static_cast<uint8_t*>(memory);
  const auto* elements = tensor.data<uint8_t>();
  if (!is_packed(tensor.dtype())) {
    if (out != elements) std::copy_n(elements, tensor.bytes(), out);
    return;
  }
  const int bits = info(tensor.dtype()).bits;
  std::fill_n(out, (tensor.size() * bits + 7) / 8, 0);
  for (int64_t i = 0; i < tensor.size(); ++i) out[i * bits / 8] |= elements[i] << (i * bits % 8);
}

}  // namespace supple::plugin
