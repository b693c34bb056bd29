// ONNX Runtime's operators for weights that have a scale for each block, and fewer than 8 bits.

#include "nn/bit_fields.h"
#include "nn/tensors.h"
#include "onnx/operators/common.h"
#include "onnx/operators/decoders.h"
#include "onnx/operators/quantized.h"
#include "ops/definition.h"

namespace supple::importer {
namespace {

Results import_matmul_n_bits(const Node& node) {
  if (node.flag("weight_prepacked")) {
    throw Unsupported("the attribute 'weight_prepacked' is not supported");
  }
  const Tensor a = node.input_of_rank_at_least(0, 1);
  const int64_t k = node.integer("K");
  const int64_t n = node.integer("N");
  const int64_t bits = node.integer("bits", 4);
  const int64_t block = node.integer("block_size");
  if (bits != 2 && bits != 4 && bits != 8) throw Unsupported(str(bits, " bits are not supported"));
  if (k < 1 || n < 1 || block < 1 || block % 8 != 0) {
    throw Error("K, N and block_size must be positive, and block_size a multiple of 8");
  }
  const int64_t blocks = (k - 1) / block + 1;
  const auto rows = [&](int index, const Dim& width) {
    return reshape(with_shape(flattened(node.list(index)), {n * width}, str("input ", index)),
                   {n, width});
  };
  const auto spread = [&](const Tensor& x) {
    if (!node.has_input(4)) return ops::repeat(x, 1, block, k);
    return take(x, 1, take(node.input(4, 1), 0, ops::iota(node.builder(), k)));
  };
  const Tensor values = real(nn::bit_fields(rows(1, Dim(blocks) * (block / 8) * bits), bits, k));
  Tensor zero = number(values, int64_t{1} << (bits - 1));
  if (node.has_input(3)) {
    zero = is_float(node.input_type(3))
               ? real(rows(3, blocks))
               : real(nn::bit_fields(rows(3, shape::ceil_div(blocks, 8 / bits)), bits, blocks));
    zero = spread(zero);
  }
  const Tensor weights = (values - zero) * spread(real(rows(2, blocks)));
  const Tensor left = a.rank() == 1 ? unsqueeze(a, {0}) : a;
  const DType type = is_half(a.dtype()) ? a.dtype() : DType::F32;
  const Tensor y = nn::wide_product(
      cast(left, type), nn::narrowed(transpose(weights, {1, 0}), type), accuracy_of(node));
  return cast(with_bias(node, a.rank() == 1 ? squeeze(y, {0}) : y, 5), a.dtype());
}

/// The table stays narrow, unless its blocks lie along the axis of the gather.
Results import_gather_block_quantized(const Node& node) {
  const Tensor table = node.input_of_rank_at_least(0, 1);
  const Tensor indices = node.input(1);
  const int64_t gathered = node.axis("gather_axis", table.rank(), 0);
  const int64_t axis = node.axis("quantize_axis", table.rank(), 1);
  const int64_t last = table.rank() - 1;
  const int64_t block = node.integer("block_size", 128);
  const bool has_bytes = table.dtype() == DType::U8;
  const int64_t bits = has_bytes ? node.integer("bits", 4) : 4;
  if (bits != 2 && bits != 4 && bits != 8) throw Unsupported(str(bits, " bits are not supported"));
  if (block < 1) throw Error("block_size must be positive");
  if (has_bytes && (axis != last || gathered == last)) {
    throw Error(
        "a table of bytes must be quantized along its last axis, and gathered along another");
  }
  const Dim length = table.dim(axis) * (has_bytes ? 8 / bits : 1);
  Shape blocks = table.shape();
  blocks[axis] = ceil_div(length, block);

  const bool gathers_first = gathered != axis;
  const auto taken = [&](const Tensor& x) {
    return gathers_first ? take(x, gathered, indices) : x;
  };
  const auto numbers = [&](const Tensor& x, const Dim& count) {
    return real(has_bytes ? nn::bit_fields(taken(x), bits, count) : taken(x));
  };
  const auto spread = [&](const Tensor& x) {
    return ops::repeat(x, axis > gathered ? axis + indices.rank() - 1 : axis, block, length);
  };
  const Tensor values = numbers(table, length);
  Tensor zero = number(values, has_bytes ? int64_t{1} << (bits - 1) : 0);
  if (node.has_input(3)) {
    Shape stored = blocks;
    if (has_bytes) stored[axis] = ceil_div(blocks[axis], 8 / bits);
    zero = spread(numbers(with_shape(node.input(3), stored, "zero_points"), blocks[axis]));
  }
  const Tensor y =
      (values - zero) * spread(real(taken(with_shape(node.input(2), blocks, "scales"))));
  return cast(gathers_first ? y : take(y, gathered, indices), node.input(2).dtype());
}

}  // namespace

Table quantized_block_operators() {
  return {
      {"com.microsoft.GatherBlockQuantized", import_gather_block_quantized},
      {"com.microsoft.MatMulNBits", import_matmul_n_bits},
  };
}

}  // namespace supple::importer
