#include "nn/bit_fields.h"

namespace supple::nn {

Tensor bit_fields(const Tensor& bytes, int64_t bits, const Dim& count) {
  const int64_t last = bytes.rank() - 1;
  const Tensor shifts = cast(ops::iota(bytes.builder(), 8 / bits), DType::U8) * number(bytes, bits);
  const Tensor fields = binary(BinaryOp::Shr, unsqueeze(bytes, {last + 1}), shifts) &
                        number(bytes, (int64_t{1} << bits) - 1);
  const Shape shape = joined({part(bytes.shape(), 0, last), {bytes.dim(last) * (8 / bits)}});
  return cast(slice(reshape(fields, shape), last, 0, count), bits == 8 ? DType::U8 : DType::U4);
}

}  // namespace supple::nn
