// Matrix products.

#include "onnx/operators/common.h"

namespace supple::importer {
namespace {

/// A vector is a row on the left and a column on the right, and that axis leaves the result.
Results import_matmul(const Node& node) {
  const Tensor a = node.input_of_rank_at_least(0, 1);
  const Tensor b = node.input_of_rank_at_least(1, 1);
  const Tensor result =
      matmul(a.rank() == 1 ? unsqueeze(a, {0}) : a, b.rank() == 1 ? unsqueeze(b, {1}) : b);
  Axes added;
  if (a.rank() == 1) added.push_back(result.rank() - 2);
  if (b.rank() == 1) added.push_back(result.rank() - 1);
  return squeeze(result, added);
}

Tensor scaled(const Tensor& x, double factor) {
  if (factor == 1) return x;
  return is_float(x.dtype()) ? x * factor : cast(cast(x, DType::F64) * factor, x.dtype());
}

Results import_gemm(const Node& node) {
  const Tensor a = node.input(0, 2);
  const Tensor b = node.input(1, 2);
  const Tensor left = node.flag("transA") ? transpose(a, {1, 0}) : a;
  const Tensor right = node.flag("transB") ? transpose(b, {1, 0}) : b;
  const Tensor result = scaled(matmul(left, right), node.real("alpha", 1));
  const double beta = node.real("beta", 1);
  if (!node.has_input(2) || beta == 0) return result;
  const Tensor c = broadcastable_to(node.input(2), result.shape());
  return reshape(result + scaled(c, beta), result.shape());
}

}  // namespace

Table matrix_operators() {
  return {
      {"Gemm", import_gemm},
      {"MatMul", import_matmul},
  };
}

}  // namespace supple::importer
