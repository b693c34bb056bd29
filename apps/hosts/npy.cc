#include "npy.h"

#include <cerrno>
#include <cstring>
#include <fstream>
#include <sstream>

#include "supple/error.h"

namespace hosts {
namespace {

using supple::DType;
using supple::Error;
using supple::str;
using supple::Tensor;

/// Version 1.0. NumPy writes later ones only for arrays of records.
constexpr std::string_view kMagic("\x93NUMPY\x01\x00", 8);
constexpr size_t kPreludeBytes = kMagic.size() + 2;

/// NumPy's code for `type`, without the byte order.
std::string code_of(DType type) {
  if (type == DType::String) return "U";
  if (type == DType::Bool) return "b1";
  if (compute_type(type) != type && type != DType::F16) return str("V", size_of(type));
  return str(is_float(type) ? "f" : is_signed(type) ? "i" : "u", size_of(type));
}

DType type_of(const std::string& description, DType expected) {
  const auto matches = [&](DType type) {
    return description == "<" + code_of(type) || description == "|" + code_of(type);
  };
  if (matches(expected)) return expected;
  for (const supple::DTypeInfo& entry : supple::kDTypes) {
    if (!code_of(entry.type).starts_with('V') && matches(entry.type)) return entry.type;
  }
  throw Error(str("elements of type '", description, "' are not supported"));
}

/// What follows `start` in the header, up to `end`.
std::string field(const std::string& header, std::string_view start, char end) {
  const size_t found = header.find(start);
  if (found == std::string::npos) throw Error("its header is damaged");
  const size_t first = found + start.size();
  return header.substr(first, header.find(end, first) - first);
}

std::vector<int64_t> shape_of(const std::string& header) {
  std::vector<int64_t> shape;
  std::istringstream dims(field(header, "'shape': (", ')'));
  for (int64_t size = 0; dims >> size; dims.ignore()) shape.push_back(size);
  if (!dims.eof()) throw Error("its header is damaged");
  return shape;
}

Tensor read(std::istream& file, DType expected) {
  std::string prelude(kPreludeBytes, '\0');
  file.read(prelude.data(), kPreludeBytes);
  if (!prelude.starts_with(kMagic)) throw Error("it is not a .npy file");
  std::string header(static_cast<uint8_t>(prelude[8]) | static_cast<uint8_t>(prelude[9]) << 8, ' ');
  file.read(header.data(), std::ssize(header));
  if (field(header, "'fortran_order': ", ',') != "False") throw Error("it is not in C order");

  const Tensor tensor =
      Tensor::empty(type_of(field(header, "'descr': '", '\''), expected), shape_of(header));
  if (!file.read(tensor.data<char>(), tensor.bytes())) throw Error("it is truncated");
  return tensor;
}

}  // namespace

Tensor read_npy(const std::filesystem::path& path, const supple::ValueType& expected) try {
  std::ifstream file(path, std::ios::binary);
  if (!file) throw Error(std::strerror(errno));
  return read(file, expected.dtype);
} catch (const Error& error) {
  throw Error(str("cannot read '", path.string(), "': ", error.what()));
}

void write_npy(const std::filesystem::path& path, const Tensor& tensor) {
  std::string header =
      str("{'descr': '<", code_of(tensor.dtype()), "', 'fortran_order': False, 'shape': (");
  for (const int64_t size : tensor.shape()) header += str(size, ",");
  header += ")}";
  // The elements start at a multiple of 64 bytes.
  header.append(63 - (kPreludeBytes + header.size()) % 64, ' ').push_back('\n');

  std::ofstream file(path, std::ios::binary);
  file << kMagic << static_cast<char>(header.size() & 0xFF) << static_cast<char>(header.size() >> 8)
       << header;
  if (!file.write(tensor.data<char>(), tensor.bytes()).flush()) {
    throw Error(str("cannot write '", path.string(), "': ", std::strerror(errno)));
  }
}

}  // namespace hosts
