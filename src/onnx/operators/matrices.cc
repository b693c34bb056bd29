// Matrix products, determinants and inverses.

#include "onnx/operators/common.h"
#include "onnx/operators/products.h"
#include "ops/numerical.h"

namespace supple::importer {
namespace {

Results import_matmul(const Node& node) {
  return multiply(node.input_of_rank_at_least(0, 1), node.input_of_rank_at_least(1, 1));
}

Tensor scaled(const Tensor& x, double factor) {
  if (factor == 1) return x;
  return is_float(x.dtype()) ? narrowed(widened(x) * factor, x.dtype())
                             : cast(cast(x, DType::F64) * factor, x.dtype());
}

Results import_gemm(const Node& node) {
  const Tensor a = node.opset() < 29 ? node.input(0, 2) : node.input_of_rank_at_least(0, 1);
  const Tensor result =
      scaled(multiply_transposed(node, a, node.input(1, 2)), node.real("alpha", 1));
  const double beta = node.real("beta", 1);
  if (!node.has_input(2) || beta == 0) return result;
  const Tensor c = broadcast_input(node, 2, result.shape());
  return reshape(result + scaled(c, beta), result.shape());
}

}  // namespace

Tensor multiply(const Tensor& a, const Tensor& b) {
  const Tensor result =
      matmul(a.rank() == 1 ? unsqueeze(a, {0}) : a, b.rank() == 1 ? unsqueeze(b, {1}) : b);
  Axes added;
  if (a.rank() == 1) added.push_back(result.rank() - 2);
  if (b.rank() == 1) added.push_back(result.rank() - 1);
  return squeeze(result, added);
}

Tensor multiply_transposed(const Node& node, const Tensor& a, const Tensor& b) {
  const int64_t last = a.rank() - 1;
  const Tensor left = node.flag("transA") && last > 0 ? move_axis(a, last, last - 1) : a;
  return multiply(left, node.flag("transB") ? transpose(b, {1, 0}) : b);
}

Table matrix_operators() {
  return {
      {"Det", [](const Node& node) { return ops::determinant(node.input(0)); }},
      {"Gemm", import_gemm},
      {"MatMul", import_matmul},
      {"com.microsoft.Inverse", [](const Node& node) { return ops::inverse(node.input(0)); }},
  };
}

}  // namespace supple::importer
