#include "nn/softmax.h"

#include <limits>

namespace supple::nn {

Tensor softmax(const Tensor& x, const Axes& axes, const SoftmaxOptions& options) {
  const auto& [zeros_masked_rows, sink] = options;
  const double lowest = x.dtype() == DType::F64 ? std::numeric_limits<double>::lowest()
                                                : std::numeric_limits<float>::lowest();
  Tensor peak = reduce(BinaryOp::Max, x, axes);
  if (sink || zeros_masked_rows) peak = max(peak, sink.value_or(like(x, lowest)));
  const Tensor power = exp(x - peak);
  const Tensor total = sum(power, axes);
  if (sink) return power * (1 / (total + exp(*sink - peak)));
  // The peak alone adds 1 to the total, unless the whole row is masked.
  return power * (1 / (zeros_masked_rows ? max(total, 1) : total));
}

Tensor log_softmax(const Tensor& x, const Axes& axes) {
  const Tensor shifted = x - reduce(BinaryOp::Max, x, axes);
  return shifted - log(sum(exp(shifted), axes));
}

}  // namespace supple::nn
