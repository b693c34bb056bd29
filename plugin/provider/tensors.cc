#include "plugin/provider/tensors.h"

#include <algorithm>

#include "supple/error.h"

namespace supple::plugin {
namespace {

Tensor to_strings(const Ort::ConstValue& value, const Ort::TensorTypeAndShapeInfo& described) {
  std::string bytes(value.GetStringTensorDataLength(), '\0');
  std::vector<size_t> starts(described.GetElementCount());
  if (!starts.empty())
    value.GetStringTensorContent(bytes.data(), bytes.size(), starts.data(), starts.size());
  starts.push_back(bytes.size());
  std::vector<std::string_view> strings;
  for (size_t i = 1; i < starts.size(); ++i)
    strings.emplace_back(bytes.data() + starts[i - 1], bytes.data() + starts[i]);
  return Tensor::of_strings(described.GetShape(), strings);
}

}  // namespace

Tensor to_tensor(const Ort::ConstValue& value) {
  const Ort::TensorTypeAndShapeInfo described = value.GetTensorTypeAndShapeInfo();
  const std::optional<DType> type = dtype_numbered(described.GetElementType());
  if (!type) throw Error(str("the element type ", described.GetElementType(), " is not supported"));
  if (type == DType::String) return to_strings(value, described);
  const auto* data = static_cast<const uint8_t*>(value.GetTensorRawData());
  if (is_alike(*type)) return Tensor::borrow(*type, described.GetShape(), data);

  Tensor tensor = Tensor::empty(*type, described.GetShape());
  const int bits = info(*type).bits;
  for (int64_t i = 0; i < tensor.size(); ++i)
    tensor.data<uint8_t>()[i] = data[i * bits / 8] >> (i * bits % 8) & ((1 << bits) - 1);
  return tensor;
}

void store(const Tensor& tensor, Ort::UnownedValue value) {
  if (tensor.dtype() == DType::String) {
    for (int64_t i = 0; i < tensor.size(); ++i) {
      const std::string_view text = tensor.string(i);
      std::ranges::copy(text, value.GetResizedStringTensorElementBuffer(i, text.size()));
    }
    return;
  }
  auto* out = static_cast<uint8_t*>(value.GetTensorMutableRawData());
  const auto* elements = tensor.data<uint8_t>();
  if (is_alike(tensor.dtype())) {
    if (out != elements) std::copy_n(elements, tensor.bytes(), out);
    return;
  }
  const int bits = info(tensor.dtype()).bits;
  std::fill_n(out, (tensor.size() * bits + 7) / 8, 0);
  for (int64_t i = 0; i < tensor.size(); ++i) out[i * bits / 8] |= elements[i] << (i * bits % 8);
}

}  // namespace supple::plugin
