#include "nn/softmax.h"

#include <limits>

namespace supple::nn {

Tensor softmax(const Tensor& x, const Axes& axes) {
  const Tensor power = exp(x - reduce(BinaryOp::Max, x, axes));
  return power * (1 / sum(power, axes));
}

Tensor log_softmax(const Tensor& x, const Axes& axes) {
  const Tensor shifted = x - reduce(BinaryOp::Max, x, axes);
  return shifted - log(sum(exp(shifted), axes));
}

Tensor attention_weights(const Tensor& scores, const std::optional<Tensor>& sink) {
  const double lowest = scores.dtype() == DType::F64 ? std::numeric_limits<double>::lowest()
                                                     : std::numeric_limits<float>::lowest();
  const Tensor least = sink.value_or(like(scores, lowest));
  const Tensor peak = max(reduce(BinaryOp::Max, scores, {3}), least);
  const Tensor power = exp(scores - peak);
  const Tensor total = sum(power, {3});
  // The peak alone adds 1 to the total, unless every key is masked.
  return power * (1 / (sink ? total + exp(*sink - peak) : max(total, 1)));
}

}  // namespace supple::nn
