#include "format/shapes.h"

#include <algorithm>

#include "supple/error.h"

namespace supple::vm {

int64_t byte_size(DType type, std::span<const int64_t> shape) {
  int64_t bytes = size_of(type);
  bool overflows = false;
  for (const int64_t dim : shape) {
    if (dim < 0) throw Error(str(describe(type, shape), " has a negative dim"));
    overflows |= __builtin_mul_overflow(bytes, dim, &bytes);
  }
  if (overflows && std::ranges::count(shape, 0) == 0) {
    throw Error(str(describe(type, shape), " is too large"));
  }
  return bytes;
}

std::string describe(DType type, std::span<const int64_t> shape) {
  std::string text = str(type, "[");
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    text += str(axis > 0 ? ", " : "", shape[axis]);
  }
  return text + "]";
}

}  // namespace supple::vm
