#pragma once

#include "ops/ops.h"

/// Activations that other operators apply too.
namespace supple::importer {

ops::Tensor elu(const ops::Tensor& x, double alpha);
ops::Tensor gelu(const ops::Tensor& x, bool approximates);
ops::Tensor hard_sigmoid(const ops::Tensor& x, double alpha, double beta);
ops::Tensor leaky_relu(const ops::Tensor& x, const ops::Operand& slope);
ops::Tensor softplus(const ops::Tensor& x);
ops::Tensor softsign(const ops::Tensor& x);
ops::Tensor thresholded_relu(const ops::Tensor& x, double alpha);

}  // namespace supple::importer
