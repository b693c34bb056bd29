#pragma once

#include "ops/ops.h"

namespace supple::ops {

/// How many elements of `x` a reduction along `axes` combines into one.
Dim count_along(const Tensor& x, const Axes& axes);

struct Centered {
  Tensor value, mean;
};

/// `x`, of float32 or float64, less its mean along `axes`. The difference does not carry the
/// rounding of the mean, which a norm would magnify, so a flat row gives exact zeros.
Centered center(const Tensor& x, const Axes& axes);

Tensor sum_in_float64(const Tensor& x, const Axes& axes);
/// `x` less a mean in float64, with none of the error of rounding that to the type of `x`.
Tensor less_mean(const Tensor& x, const Tensor& exact);

}  // namespace supple::ops
