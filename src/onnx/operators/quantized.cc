// Quantized operators. Products of integers are exact in int32, and scales apply in float32.

#include "onnx/operators/quantized.h"

#include <algorithm>

#include "onnx/operators/casts.h"
#include "onnx/operators/common.h"
#include "onnx/operators/products.h"

namespace supple::importer {
namespace {

/// The scale or the zero point of QuantizeLinear or DequantizeLinear.
Tensor parameter(const Node& node, int index, const Tensor& x) {
  const int64_t block = node.integer("block_size", 0);
  const int64_t listed = node.integer("axis", 1);
  if (!node.has_input(index)) return like(x, 0);
  // The default axis means nothing to a tensor that lacks it.
  if (x.rank() < 2 && listed == 1) return node.scalar(index);
  if (block <= 0) return along(node, index, x, listed);
  if (node.input(index).size() == 1) return node.scalar(index);
  const int64_t axis = normalize_axis(listed, x.rank());
  Shape blocks = x.shape();
  blocks[axis] = ceil_div(blocks[axis], block);
  const Tensor given = with_shape(node.input(index), blocks, str("input ", index));
  return ops::repeat(is_float(given.dtype()) ? widened(given) : given, axis, block, x.dim(axis));
}

/// These attributes are 0 where they are not set.
DType optional_type(const Node& node, const char* name, DType fallback) {
  return node.integer(name, 0) == 0 ? fallback : node.dtype(name);
}

Results import_quantize_linear(const Node& node) {
  const Tensor x = node.input(0);
  const DType scale_type = node.input_type(1);
  const DType implied = node.has_input(2) ? node.input_type(2) : DType::U8;
  const DType type = optional_type(node, "output_dtype", implied);
  if (node.has_input(2) && type != implied) {
    throw Error(str("output_dtype is ", type, ", but the zero point is ", implied));
  }
  // Only from version 23 on does the specification say how precise the division is.
  const bool follows_scale = node.opset() >= 23 && is_float(scale_type) && size_of(scale_type) > 1;
  const DType precision = optional_type(node, "precision", follows_scale ? scale_type : DType::F32);
  const Tensor dividend = rounded(x, precision);
  const Tensor steps =
      widened_float(rounded(dividend / rounded(parameter(node, 1, x), precision), precision));
  return reshape(quantize(node, steps, parameter(node, 2, x), type), x.shape());
}

Results import_dequantize_linear(const Node& node) {
  const Tensor x = node.input(0);
  const DType scale_type = node.input_type(1);
  const Tensor steps = node.has_input(2) ? real(x) - real(parameter(node, 2, x)) : real(x);
  const Tensor y = reshape(steps * real(parameter(node, 1, x)), x.shape());
  return cast(y, optional_type(node, "output_dtype",
                               scale_type == DType::F8E8M0 ? DType::F32 : scale_type));
}

struct Quantized {
  Tensor values, scale, zero;
};

/// `x` as uint8, over the smallest range that holds its elements and 0.
Quantized quantize_dynamically(const Node& node, const Tensor& x) {
  // One kernel finds both ends of each row, with the rows shared among the threads.
  const Tensor rows = x.rank() == 0 ? reshape(x, {1}) : x;
  const int64_t last = rows.rank() - 1;
  const Tensor is_low = ops::constant(x.builder(), DType::Bool, {2}, {1, 0});
  const Tensor ends =
      where(is_low, -reduce(BinaryOp::Min, rows, {last}), reduce(BinaryOp::Max, rows, {last}));
  const Tensor range = max(flattened(reduce(BinaryOp::Max, ends, axis_range(0, last))), 0);
  const Tensor low = -reshape(slice(range, 0, 0, 1), {});
  const Tensor high = reshape(slice(range, 0, 1, 1), {});
  const Tensor scale = where(equal(high, low), like(x, 1), (high - low) / 255);
  const Tensor zero = quantize(node, -low / scale, like(x, 0), DType::U8);
  return {quantize(node, x / scale, zero, DType::U8), scale, zero};
}

Results import_dynamic_quantize_linear(const Node& node) {
  const Quantized y = quantize_dynamically(node, widened_float(node.input(0)));
  return {y.values, y.scale, y.zero};
}

/// x - zero, as int32, or as float32 for 8-bit floats.
Tensor centered(const Tensor& x, const Tensor& zero) {
  const Tensor wide = is_float(x.dtype()) ? real(x) : cast(x, DType::I32);
  const Tensor offset = cast(zero, wide.dtype());
  return symbolic_values(offset) == Shape{0} ? wide : reshape(wide - offset, x.shape());
}

/// Input `index` less the input `zero`, whose entries go along `axis`.
Tensor centered(const Node& node, int index, int zero, int64_t axis) {
  const Tensor x = node.input_of_rank_at_least(index, 1);
  return centered(x, along(node, zero, x, std::max(axis, -x.rank())));
}

/// `total` * `scale`, quantized by the inputs `index` and `index` + 1.
Tensor requantize(const Node& node, const Tensor& total, const Tensor& scale, int index) {
  const Tensor steps = real(total) * (scale / real(node.scalar(index)));
  const Tensor zero = node.scalar(index + 1);
  return reshape(quantize(node, steps, zero, zero.dtype()), total.shape());
}

Results import_matmul_integer(const Node& node) {
  return multiply(centered(node, 0, 2, -2), centered(node, 1, 3, -1));
}

Results import_qlinear_matmul(const Node& node) {
  const Tensor a = centered(node, 0, 2, -2);
  const Tensor b = centered(node, 3, 5, -1);
  const Tensor total = a.dtype() == b.dtype() ? multiply(a, b) : multiply(real(a), real(b));
  const Tensor rows = along(node, 1, total, total.rank() < 2 ? -1 : -2);
  return requantize(node, total, real(rows) * real(along(node, 4, total, -1)), 6);
}

Results import_conv_integer(const Node& node) {
  return channels_first(convolve(node, centered(node, 0, 2, 1), centered(node, 1, 3, 0)));
}

Results import_qlinear_conv(const Node& node) {
  Tensor total = convolve(node, centered(node, 0, 2, 1), centered(node, 3, 5, 0));
  if (node.has_input(8)) {
    total = total + with_shape(node.input(8), {total.dim(total.rank() - 1)}, "the bias");
  }
  const Tensor scale = real(node.scalar(1)) * real(along(node, 4, total, -1));
  return channels_first(requantize(node, total, scale, 6));
}

// The com.microsoft operators.

Results import_matmul_integer_to_float(const Node& node) {
  const Tensor total = real(multiply(centered(node, 0, 4, -2), centered(node, 1, 5, -1)));
  const Tensor rows = along(node, 2, total, total.rank() < 2 ? -1 : -2);
  const Tensor y = reshape(total * (real(rows) * real(along(node, 3, total, -1))), total.shape());
  return cast(with_bias(node, y, 6), node.input_type(2));
}

Results import_dynamic_quantize_matmul(const Node& node) {
  const Quantized a = quantize_dynamically(node, real(node.input_of_rank_at_least(0, 1)));
  const Tensor total = real(multiply(centered(a.values, a.zero), centered(node, 1, 3, -1)));
  return with_bias(node, reshape(total * (a.scale * along(node, 2, total, -1)), total.shape()), 4);
}

Results import_qgemm(const Node& node) {
  const Tensor a = centered(node.input(0, 2), node.scalar(2));
  const Tensor b = centered(node, 3, 5, node.flag("transB") ? 0 : 1);
  const Tensor total = with_bias(node, multiply_transposed(node, a, b), 6);
  const Tensor scale = node.real("alpha", 1) * node.scalar(1) * along(node, 4, total, 1);
  if (node.has_input(7)) return requantize(node, total, scale, 7);
  return reshape(real(total) * scale, total.shape());
}

}  // namespace

Tensor quantize(const Node& node, const Tensor& steps, const Tensor& zero, DType type) {
  if (is_float(type)) return convert(node, steps + cast(zero, steps.dtype()), type);
  const bool is_zero = symbolic_values(cast(zero, DType::I32)) == Shape{0};
  return cast(is_zero ? round(steps) : round(steps) + cast(zero, steps.dtype()), type);
}

Tensor along(const Node& node, int index, const Tensor& x, int64_t axis) {
  if (!node.has_input(index)) return like(x, 0);
  if (x.rank() == 0) return node.scalar(index);
  return broadcast_input(node, index, x.shape(), [&](const Tensor& given) {
    if (given.size() == 1) return reshape(given, {});
    const int64_t after = x.rank() - 1 - normalize_axis(axis, x.rank());
    return given.rank() == 1 ? unsqueeze(given, axis_range(1, after + 1)) : given;
  });
}

Tensor with_bias(const Node& node, const Tensor& y, int index) {
  if (!node.has_input(index)) return y;
  return reshape(y + cast(broadcast_input(node, index, y.shape()), y.dtype()), y.shape());
}

Table quantized_operators() {
  return {
      {"ConvInteger", import_conv_integer},
      {"DequantizeLinear", import_dequantize_linear},
      {"DynamicQuantizeLinear", import_dynamic_quantize_linear},
      {"MatMulInteger", import_matmul_integer},
      {"QLinearConv", import_qlinear_conv},
      {"QLinearMatMul", import_qlinear_matmul},
      {"QuantizeLinear", import_quantize_linear},
      {"com.microsoft.DequantizeLinear", import_dequantize_linear},
      {"com.microsoft.DynamicQuantizeMatMul", import_dynamic_quantize_matmul},
      {"com.microsoft.MatMulIntegerToFloat", import_matmul_integer_to_float},
      {"com.microsoft.QGemm", import_qgemm},
      {"com.microsoft.QuantizeLinear", import_quantize_linear},
  };
}

}  // namespace supple::importer
