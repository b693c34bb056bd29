#pragma once

#include "onnx/node.h"

/// The products that quantized and fused operators build on.
namespace supple::importer {

/// NumPy's product: a vector is a row on the left and a column on the right, and that axis leaves
/// the result.
Tensor multiply(const Tensor& a, const Tensor& b);

/// The product of two matrices, after the node's transA and transB.
Tensor multiply_transposed(const Node& node, const Tensor& a, const Tensor& b);

/// ONNX's Conv with the node's attributes, but without a bias, and with a channels-last result.
Tensor convolve(const Node& node, const Tensor& x, const Tensor& weights);

/// The same for ConvTranspose.
Tensor convolve_transposed(const Node& node, const Tensor& x, const Tensor& weights);

/// The attribute `group` of a convolution.
int64_t group_count(const Node& node);

}  // namespace supple::importer
