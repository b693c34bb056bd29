#pragma once

#include <optional>

#include "nn/tensors.h"

/// Softmax, of float32 or float64. The largest element is subtracted first, so no power overflows.
namespace supple::nn {

struct SoftmaxOptions {
  /// Whether a row of minus infinity, which has nothing to see, gives 0 and not NaN.
  bool zeros_masked_rows = false;
  /// One more element of each row, whose share is dropped. It gives masked rows 0 too.
  std::optional<Tensor> sink = {};
};

/// The elements along all of `axes` together sum to 1. Fusion knows each form that this builds, and
/// records it in an attention's stage.
Tensor softmax(const Tensor& x, const Axes& axes, const SoftmaxOptions& options = {});
Tensor log_softmax(const Tensor& x, const Axes& axes);

}  // namespace supple::nn
