#pragma once

#include "nn/tensors.h"

/// The normalizations, of float32 or float64. Reduced axes stay, with length 1. The caller applies
/// a learned scale and shift, unless the function takes them.
namespace supple::nn {

struct Standardized {
  Tensor value, mean, inverse_deviation;
};

/// (x - mean) / sqrt(variance + epsilon) along `axes`: layer and instance normalization.
Standardized standardize(const Tensor& x, const Axes& axes, double epsilon);

/// The same for each group of the channels of [batch, channels, spatial...]. The result is
/// [batch, groups, channels / groups, spatial...].
Tensor group_norm(const Tensor& x, int64_t groups, double epsilon);

struct RmsNormalized {
  Tensor value, inverse_root;
};

/// x / sqrt(mean(x * x) + epsilon) along `axes`.
RmsNormalized rms_norm(const Tensor& x, const Axes& axes, double epsilon);

struct Moments {
  Tensor mean, variance;
};

Moments moments(const Tensor& x, const Axes& axes);

/// Standardizes `x` by given statistics, then scales and shifts it. That is one multiply-add for
/// each element, whose factors fold where the other operands are constant.
Tensor batch_norm(const Tensor& x, const Moments& statistics, const Tensor& scale,
                  const Tensor& shift, double epsilon);

/// (x - mean) / (deviation + epsilon) along `axes`.
Tensor mean_variance_norm(const Tensor& x, const Axes& axes, double epsilon);

enum class VectorNorm : uint8_t { L1, L2 };

/// `x` over its norm along `axes`, or 0 where that is 0.
Tensor lp_norm(const Tensor& x, const Axes& axes, VectorNorm kind);

struct LocalResponseOptions {
  int64_t size;  ///< How many neighbouring channels a mean takes in. At least 1.
  double bias, alpha, beta;
};

/// x / (bias + alpha * mean(x * x)) ^ beta, for [batch, channels, spatial...].
Tensor local_response_norm(const Tensor& x, const LocalResponseOptions& options);

}  // namespace supple::nn
