// A host's tensor of strings has an offset for each string and one for the end, and then their
// bytes, each with a NUL. The compiler reads such tensors too, as replacements of initializers.

#include "format/shapes.h"
#include "supple/error.h"
#include "supple/value.h"

namespace supple {

std::string_view Tensor::string(int64_t position) const {
  if (dtype_ != DType::String || position < 0 || position >= bytes_ / int64_t{sizeof(int64_t)}) {
    throw Error(str(vm::describe(dtype_, shape_), " has no string at position ", position));
  }
  const int64_t* offsets = data<int64_t>() + position;
  return {data<char>() + offsets[0], data<char>() + offsets[1] - 1};
}

}  // namespace supple
