// DequantizePacked: GGUF's blocks of quantized weights. A block is a fixed number of bytes that
// hold small codes and the scales for them. Each format is a formula from a row of bytes to its
// elements.

#include <map>

#include "onnx/operators/common.h"
#include "onnx/operators/quantized.h"

namespace supple::importer {
namespace {

Tensor shifted_left(const Tensor& x, const Tensor& count) {
  return binary(BinaryOp::Shl, x, count);
}

/// The `count` bits of `x` from bit `first` on.
Tensor bits_of(const Tensor& x, int first, int count) {
  return binary(BinaryOp::Shr, x, like(x, first)) & like(x, (1 << count) - 1);
}

Tensor rows_of(const Tensor& x) {
  return reshape(x, {x.dim(0), product(part(x.shape(), 1, x.rank()))});
}

/// The parts of all blocks, each as a matrix with a row for each block. Integers are int32.
class Blocks {
 public:
  explicit Blocks(Tensor bytes) : bytes_(std::move(bytes)) {}

  Tensor bytes(int offset, int count) const {
    return cast(slice(bytes_, 1, offset, count), DType::I32);
  }
  Tensor signed_bytes(int offset, int count) const {
    return cast(bitcast(slice(bytes_, 1, offset, count), DType::I8), DType::I32);
  }
  Tensor float16(int offset) const {
    return real(bitcast(cast(word(offset), DType::U16), DType::F16));
  }
  Tensor float32(int offset) const {
    const Tensor high = word(offset + 2);
    return bitcast(word(offset) | shifted_left(high, like(high, 16)), DType::F32);
  }

  /// The codes of `width` bits in `count` bytes. Each run of `run` bytes gives the lowest code of
  /// each of its bytes, then the next of each, and so on.
  Tensor codes(int offset, int count, int width, int run) const {
    const Tensor runs = reshape(bytes(offset, count), {bytes_.dim(0), count / run, 1, run});
    const Tensor shift = cast(ops::iota(runs.builder(), 8 / width, 0, 2), DType::I32) * width;
    return rows_of(binary(BinaryOp::Shr, runs, shift) & like(runs, (1 << width) - 1));
  }

  /// The first `digits` digits in base 3 of `count` bytes, each of which is a fraction of 256.
  Tensor trits(int offset, int count, int digits) const {
    std::vector<ops::Scalar> powers;
    for (int64_t power = 1; std::ssize(powers) < digits; power *= 3) powers.emplace_back(power);
    const Tensor factor = ops::constant(bytes_.builder(), DType::I32, {digits, 1}, powers);
    const Tensor fraction = bits_of(unsqueeze(bytes(offset, count), {1}) * factor, 0, 8);
    return rows_of(bits_of(fraction * 3, 8, 2));
  }

 private:
  Tensor word(int offset) const { return bytes(offset, 1) + 256 * bytes(offset + 1, 1); }

  Tensor bytes_;
};

/// Each of `values`, for its equal share of the `codes` of a block.
Tensor spread(const Tensor& values, const Tensor& codes) {
  const int64_t share = (codes.dim(1) / values.dim(1)).constant().value();
  return ops::repeat(values, 1, share, codes.dim(1));
}

Tensor scaled(const Tensor& scales, const Tensor& codes) {
  return spread(scales, codes) * real(codes);
}

Tensor looked_up(std::initializer_list<int64_t> levels, const Tensor& codes) {
  const Tensor table = ops::constant(codes.builder(), DType::I32, {std::ssize(levels)},
                                     {levels.begin(), levels.end()});
  return take(table, 0, codes);
}

Tensor nonlinear_levels(const Tensor& codes) {
  return looked_up({-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113},
                   codes);
}

/// Twice the float4_e2m1 of each code.
Tensor float4_levels(const Tensor& codes) {
  return looked_up({0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12}, codes);
}

Tensor q2_k(const Blocks& b) {
  const Tensor codes = b.codes(16, 64, 2, 32);
  const Tensor pairs = b.bytes(0, 16);
  return scaled(b.float16(80) * real(bits_of(pairs, 0, 4)), codes) -
         spread(b.float16(82) * real(bits_of(pairs, 4, 4)), codes);
}

Tensor q3_k(const Blocks& b) {
  const Tensor scales = b.codes(96, 8, 4, 8) + 16 * b.codes(104, 4, 2, 4) - 32;
  return scaled(b.float16(108) * real(scales),
                b.codes(32, 64, 2, 32) + 4 * b.codes(0, 32, 1, 32) - 4);
}

/// Q4_K and Q5_K have eight scales and eight minimums of 6 bits. The first four of each have a byte
/// of their own, whose top bits complete the nibbles of the last four.
Tensor with_six_bit_scales(const Blocks& b, const Tensor& codes) {
  const auto eight = [&](int which) {
    const Tensor own = b.bytes(4 + 4 * which, 4);
    const Tensor last = bits_of(b.bytes(12, 4), 4 * which, 4) + 16 * bits_of(own, 6, 2);
    return b.float16(2 * which) * real(ops::concat({bits_of(own, 0, 6), last}, 1));
  };
  return scaled(eight(0), codes) - spread(eight(1), codes);
}

Tensor q6_k(const Blocks& b) {
  return scaled(b.float16(208) * real(b.signed_bytes(192, 16)),
                b.codes(0, 128, 4, 64) + 16 * b.codes(128, 64, 2, 32) - 32);
}

Tensor iq4_xs(const Blocks& b) {
  const Tensor scales = b.codes(4, 4, 4, 1) + 16 * b.codes(2, 2, 2, 1) - 32;
  return scaled(b.float16(0) * real(scales), nonlinear_levels(b.codes(8, 128, 4, 16)));
}

Tensor tq1_0(const Blocks& b) {
  const Tensor trits = ops::concat({b.trits(0, 32, 5), b.trits(32, 16, 5), b.trits(48, 4, 4)}, 1);
  return b.float16(52) * real(trits - 1);
}

/// The scale is 2^(byte - 128), which is subnormal for the two lowest.
Tensor mxfp4(const Blocks& b) {
  const Tensor byte = b.bytes(0, 1);
  const Tensor bits = where(byte < 2, shifted_left(like(byte, 1 << 21), byte),
                            shifted_left(byte - 1, like(byte, 23)));
  return bitcast(bits, DType::F32) * real(float4_levels(b.codes(1, 16, 4, 16)));
}

/// A scale is half of a float8_e4m3 whose sign is dropped, and 0 in place of its positive NaN.
Tensor nvfp4(const Blocks& b) {
  const Tensor byte = b.bytes(0, 4);
  const Tensor exponent = bits_of(byte, 3, 4);
  const Tensor mantissa = bits_of(byte, 0, 3);
  const Tensor units = where(exponent > 0, shifted_left(mantissa + 8, exponent - 1), mantissa);
  const Tensor scales = real(where(equal(byte, 127), like(byte, 0), units)) / 1024;
  return scaled(scales, float4_levels(b.codes(4, 32, 4, 8)));
}

struct Format {
  int64_t elements, bytes;  ///< In a block.
  Tensor (*decode)(const Blocks&);
};

const std::map<std::string, Format>& formats() {
  using B = const Blocks&;
  static const std::map<std::string, Format> all = {
      {"gguf:q1_0",
       {128, 18, [](B b) { return b.float16(0) * real(2 * b.codes(2, 16, 1, 1) - 1); }}},
      {"gguf:q2_0", {64, 18, [](B b) { return b.float16(0) * real(b.codes(2, 16, 2, 1) - 1); }}},
      {"gguf:q4_0", {32, 18, [](B b) { return b.float16(0) * real(b.codes(2, 16, 4, 16) - 8); }}},
      {"gguf:q4_1",
       {32, 20, [](B b) { return b.float16(0) * real(b.codes(4, 16, 4, 16)) + b.float16(2); }}},
      {"gguf:q5_0",
       {32, 22,
        [](B b) {
          return b.float16(0) * real(b.codes(6, 16, 4, 16) + 16 * b.codes(2, 4, 1, 1) - 16);
        }}},
      {"gguf:q5_1",
       {32, 24,
        [](B b) {
          return b.float16(0) * real(b.codes(8, 16, 4, 16) + 16 * b.codes(4, 4, 1, 1)) +
                 b.float16(2);
        }}},
      {"gguf:q8_0", {32, 34, [](B b) { return b.float16(0) * real(b.signed_bytes(2, 32)); }}},
      {"gguf:q8_1", {32, 36, [](B b) { return b.float16(0) * real(b.signed_bytes(4, 32)); }}},
      {"gguf:q2_k", {256, 84, q2_k}},
      {"gguf:q3_k", {256, 110, q3_k}},
      {"gguf:q4_k",
       {256, 144, [](B b) { return with_six_bit_scales(b, b.codes(16, 128, 4, 32)); }}},
      {"gguf:q5_k",
       {256, 176,
        [](B b) {
          return with_six_bit_scales(b, b.codes(48, 128, 4, 32) + 16 * b.codes(16, 32, 1, 32));
        }}},
      {"gguf:q6_k", {256, 210, q6_k}},
      {"gguf:q8_k", {256, 292, [](B b) { return b.float32(0) * real(b.signed_bytes(4, 256)); }}},
      {"gguf:iq4_nl",
       {32, 18, [](B b) { return b.float16(0) * real(nonlinear_levels(b.codes(2, 16, 4, 16))); }}},
      {"gguf:iq4_xs", {256, 136, iq4_xs}},
      {"gguf:tq1_0", {256, 54, tq1_0}},
      {"gguf:tq2_0",
       {256, 66, [](B b) { return b.float16(64) * real(b.codes(0, 64, 2, 32) - 1); }}},
      {"gguf:mxfp4", {32, 17, mxfp4}},
      {"gguf:nvfp4", {64, 36, nvfp4}},
  };
  return all;
}

Results import_dequantize_packed(const Node& node) {
  const std::string& name = node.text("format");
  if (!formats().contains(name)) throw Unsupported("the format '" + name + "' is not supported");
  const Format& format = formats().at(name);
  const Axes& listed = node.integers("shape");
  const Shape shape = valid_shape(node, {listed.begin(), listed.end()});
  if (listed.empty() || listed.back() % format.elements != 0) {
    throw Error(str("the shape ", shape, " does not end in whole blocks of ", format.elements));
  }
  const Tensor x = node.input(0, 1);
  if (x.dtype() != DType::U8) throw Error(str("it does not take ", x.dtype()));
  const DType type = node.dtype("output_dtype", DType::F32);
  if (!is_float(type)) throw Error(str("it does not give ", type));
  const Dim count = product(shape) / format.elements;
  const Tensor bytes = with_shape(x, {count * format.bytes}, "the input");
  const Blocks blocks(reshape(bytes, {count, format.bytes}));
  return cast(reshape(format.decode(blocks), shape), type);
}

}  // namespace

Table packed_operators() { return {{"DequantizePacked", import_dequantize_packed}}; }

}  // namespace supple::importer
