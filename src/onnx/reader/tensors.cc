#include "onnx/reader/tensors.h"

#include <onnx/onnx_pb.h>

#include <algorithm>
#include <bit>
#include <charconv>
#include <cstring>

#include "ir/limits.h"
#include "onnx/model.h"

namespace supple::importer {
namespace {

static_assert(std::endian::native == std::endian::little, "ONNX stores little-endian numbers");

using Sizes = google::protobuf::RepeatedField<int64_t>;

int64_t count_elements(const Sizes& sizes) {
  ir::check_rank(sizes.size());
  int64_t count = 1;
  for (const int64_t size : sizes) {
    if (size < 0 || __builtin_mul_overflow(count, size, &count) || count > shape::kMaxExtent) {
      throw Error(str("its shape ", Shape(sizes.begin(), sizes.end()), " is impossible"));
    }
  }
  return count;
}

ir::Var make_constant(DType type, const Sizes& sizes, std::shared_ptr<const std::byte> data) {
  return ir::make_var(ir::TensorType{type, Shape(sizes.begin(), sizes.end())},
                      ir::Constant{std::move(data)});
}

/// The low `width` bytes of each of `numbers`.
template <typename T>
std::string low_bytes(const google::protobuf::RepeatedField<T>& numbers, size_t width) {
  width = std::min(width, sizeof(T));
  std::string bytes;
  bytes.reserve(numbers.size() * width);
  for (const T& number : numbers) bytes.append(reinterpret_cast<const char*>(&number), width);
  return bytes;
}

/// The elements that a tensor lists as numbers, in the form of its raw_data field.
std::string listed_bytes(const onnx::TensorProto& tensor, DType type) {
  switch (type) {
    case DType::F32:
      return low_bytes(tensor.float_data(), size_of(type));
    case DType::F64:
      return low_bytes(tensor.double_data(), size_of(type));
    case DType::I64:
      return low_bytes(tensor.int64_data(), size_of(type));
    case DType::U32:
    case DType::U64:
      return low_bytes(tensor.uint64_data(), size_of(type));
    default:
      return low_bytes(tensor.int32_data(), size_of(type));
  }
}

std::string_view external_bytes(const onnx::TensorProto& tensor, uint64_t length,
                                ExternalData& external) {
  std::string location;
  uint64_t offset = 0;
  for (const auto& entry : tensor.external_data()) {
    const std::string& text = entry.value();
    if (entry.key() == "location") location = text;
    if (entry.key() != "offset" && entry.key() != "length") continue;
    uint64_t number = 0;
    if (std::from_chars(text.data(), text.data() + text.size(), number).ec != std::errc()) {
      throw Error(str("the ", entry.key(), " of its external data is '", text, "'"));
    }
    if (entry.key() == "offset") {
      offset = number;
    } else if (number != 0) {
      length = number;
    }
  }
  return external.read(location, offset, length);
}

/// Gives each element a byte or more of its own, and makes each bool 0 or 1.
void unpack(std::string_view packed, DType type, int64_t count, std::byte* out) {
  const int bits = info(type).bits;
  if (type == DType::Bool) {
    std::ranges::transform(packed, out, [](char value) { return std::byte{value != 0}; });
  } else if (bits >= 8) {
    std::copy_n(reinterpret_cast<const std::byte*>(packed.data()), packed.size(), out);
  } else {
    const auto mask = static_cast<std::byte>((1 << bits) - 1);
    for (int64_t i = 0; i < count; ++i) {
      out[i] = static_cast<std::byte>(packed[i * bits / 8]) >> (i * bits % 8) & mask;
    }
  }
}

ir::Var make_strings(const Sizes& sizes, vm::StringTable& strings, const auto& text_at) {
  std::vector<int64_t> numbers(count_elements(sizes));
  for (int64_t i = 0; i < std::ssize(numbers); ++i) numbers[i] = strings.add(text_at(i));
  return ir::make_constant({DType::String, Shape(sizes.begin(), sizes.end())},
                           std::as_bytes(std::span(numbers)));
}

const std::byte* data_of(const ir::Var& constant) {
  return constant->as<ir::Constant>()->data.get();
}

}  // namespace

DType element_type(int64_t number) {
  if (const std::optional<DType> type = dtype_numbered(number)) return *type;
  std::string name = str("number ", number);
  if (number == onnx::TensorProto::COMPLEX64) name = "complex64";
  if (number == onnx::TensorProto::COMPLEX128) name = "complex128";
  if (number == onnx::TensorProto::FLOAT6E2M3) name = "float6_e2m3";
  if (number == onnx::TensorProto::FLOAT6E3M2) name = "float6_e3m2";
  throw Unsupported("the element type " + name + " is not supported");
}

ir::Var read_tensor(const onnx::TensorProto& tensor, ExternalData& external,
                    std::optional<std::string_view> raw) {
  const DType type = element_type(tensor.data_type());
  const int64_t count = count_elements(tensor.dims());
  if (type == DType::String) {
    if (tensor.string_data_size() != count)
      throw Error(
          str("it lists ", tensor.string_data_size(), " strings, but its shape needs ", count));
    return make_strings(tensor.dims(), *external.strings,
                        [&](int i) -> std::string_view { return tensor.string_data(i); });
  }
  const size_t length = (count * info(type).bits + 7) / 8;

  std::string listed;
  if (tensor.data_location() == onnx::TensorProto::EXTERNAL) {
    raw = external_bytes(tensor, length, external);
  } else if (!raw && tensor.has_raw_data()) {
    raw = tensor.raw_data();
  } else if (!raw) {
    listed = listed_bytes(tensor, type);
    raw = listed;
  }
  if (raw->empty() && length > 0) throw Error("its weights are missing from the model");
  if (raw->size() != length) {
    throw Error(str("it has ", raw->size(), " bytes of data, but its shape needs ", length));
  }
  const std::shared_ptr<std::byte> data = ir::allocate_constant(count * size_of(type));
  unpack(*raw, type, count, data.get());
  return make_constant(type, tensor.dims(), data);
}

ir::Var replace_tensor(const onnx::TensorProto& tensor, const supple::Tensor& given,
                       ExternalData& external) {
  const DType type = element_type(tensor.data_type());
  const int64_t count = count_elements(tensor.dims());
  if (given.dtype() != type || !std::ranges::equal(given.shape(), tensor.dims())) {
    throw Error(str("it is ", type, Shape(tensor.dims().begin(), tensor.dims().end()),
                    ", and cannot be replaced by ", given.dtype(),
                    Shape(given.shape().begin(), given.shape().end())));
  }
  if (given.device()) throw Error("its replacement must be in the host's memory");
  if (type == DType::String)
    return make_strings(tensor.dims(), *external.strings,
                        [&](int64_t i) { return given.string(i); });
  if (external.lends && type != DType::Bool && count > 0)
    return make_constant(type, tensor.dims(), given.memory());

  const std::shared_ptr<std::byte> data = ir::allocate_constant(given.bytes());
  // A tensor's narrow elements have a byte each already.
  unpack({given.data<char>(), static_cast<size_t>(given.bytes())},
         info(type).bits < 8 ? DType::U8 : type, count, data.get());
  return make_constant(type, tensor.dims(), data);
}

ir::Var read_tensor(const onnx::SparseTensorProto& tensor, ExternalData& external) {
  const ir::Var values = read_tensor(tensor.values(), external);
  const DType type = values->tensor().dtype;
  const int64_t width = size_of(type);
  const int64_t count = count_elements(tensor.dims());
  const int64_t listed = count_elements(tensor.values().dims());
  if (count * width > ir::kLargestMadeConstant) {
    throw Error(str("it would take ", count * width, " bytes once it is dense, and the limit is ",
                    ir::kLargestMadeConstant));
  }
  const std::shared_ptr<std::byte> data = ir::allocate_constant(count * width);
  std::fill_n(data.get(), count * width, std::byte{0});
  if (listed == 0) return make_constant(type, tensor.dims(), data);

  // Each value has either a position in the flattened tensor, or a coordinate for each axis.
  const ir::Var indices = read_tensor(tensor.indices(), external);
  std::vector<int64_t> extents = {count};
  if (tensor.indices().dims_size() == 2) extents.assign(tensor.dims().begin(), tensor.dims().end());
  if (indices->tensor().dtype != DType::I64 ||
      count_elements(tensor.indices().dims()) != listed * std::ssize(extents)) {
    throw Error("its indices do not match its values");
  }
  const auto* index = reinterpret_cast<const int64_t*>(data_of(indices));
  for (int64_t i = 0; i < listed; ++i) {
    int64_t position = 0;
    for (const int64_t extent : extents) {
      if (*index < 0 || *index >= extent)
        throw Error(str("its index ", *index, " is out of range"));
      position = position * extent + *index++;
    }
    std::copy_n(data_of(values) + i * width, width, data.get() + position * width);
  }
  return make_constant(type, tensor.dims(), data);
}

}  // namespace supple::importer
