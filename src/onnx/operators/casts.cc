// Changes of element type.

#include "onnx/operators/casts.h"

#include <cmath>

#include "onnx/operators/common.h"
#include "ops/strings.h"

namespace supple::importer {
namespace {

/// The largest finite value of an 8-bit float with a mantissa.
std::optional<double> saturation_limit(DType type) {
  switch (type) {
    case DType::F8E4M3FN:
      return 448;
    case DType::F8E4M3FNUZ:
      return 240;
    case DType::F8E5M2:
    case DType::F8E5M2FNUZ:
      return 57344;
    default:
      return std::nullopt;
  }
}

/// float8_e8m0 is the exponent of a float32. Rounding is a carry out of the mantissa.
Tensor to_exponent(const Tensor& given, const std::string& mode, bool saturates) {
  constexpr double kOne = 1 << 23;
  constexpr double kNaN = 255;
  const Tensor x = abs(cast(given, DType::F32));
  const Tensor bits = bitcast(x, DType::U32);
  const double carry = mode == "up" ? kOne - 1 : (mode == "nearest" ? kOne / 2 : 0);
  const Tensor exponent = (bits + carry) / kOne;
  const Tensor result = saturates ? where(equal(x, x), min(exponent, kNaN - 1), like(bits, kNaN))
                                  : where(x > 0, min(exponent, kNaN), like(bits, kNaN));
  return bitcast(cast(result, DType::U8), DType::F8E8M0);
}

/// The float `x` rounded toward zero, as int32 or int64. NaN and all that is out of range become
/// the lowest value.
Tensor truncated(const Tensor& x, DType type) {
  const double limit = std::ldexp(1.0, info(type).bits - 1);
  return cast(where(x < limit, x, like(x, -limit)), type);
}

/// ONNX leaves floats that are out of range open, and models rely on what ONNX Runtime gives on
/// x86-64: it truncates to int32 or int64, whichever holds `type`, and keeps the low bits. This
/// gives the same on every target. The core cast saturates instead, which quantization needs.
Tensor to_integer(const Tensor& x, DType type) {
  if (type == DType::U64) {
    const double half = std::ldexp(1.0, 63);
    const Tensor upper = truncated(x - half, DType::I64);
    const Tensor flipped = binary(BinaryOp::Xor, upper, like(upper, -half));
    return cast(where(x >= half, flipped, truncated(x, DType::I64)), type);
  }
  if (type == DType::I64 || type == DType::U32) return cast(truncated(x, DType::I64), type);
  // For the types under a byte, ONNX Runtime rounds to the nearest.
  return cast(truncated(info(type).bits < 8 ? round_half_away(x) : x, DType::I32), type);
}

}  // namespace

Tensor round_half_away(const Tensor& x) {
  const Tensor below = floor(abs(x));
  const Tensor size = where(abs(x) - below >= 0.5, below + 1, below);
  return where(x < 0, -size, size);
}

Tensor convert(const Node& node, const Tensor& x, DType type) {
  // Both attributes apply to 8-bit floats alone.
  const bool saturates = node.flag("saturate", true);
  const std::string mode = node.option("round_mode", {"up", "down", "nearest"});
  if (x.dtype() == type) return x;
  if (type == DType::String) return print_numbers(x);
  if (x.dtype() == DType::String)
    return convert(node, parse_numbers(x, is_float(type) ? DType::F64 : type), type);
  if (type == DType::F8E8M0) return to_exponent(x, mode, saturates);
  if (const auto limit = saturation_limit(type); limit && saturates) {
    const Tensor wide = cast(x, x.dtype() == DType::F64 ? DType::F64 : DType::F32);
    return cast(clamp(wide, -*limit, *limit), type);
  }
  if (is_float(x.dtype()) && is_integer(type)) return to_integer(widened(x), type);
  return cast(x, type);
}

namespace {

Results import_cast(const Node& node) { return convert(node, node.input(0), node.dtype("to")); }

Results import_cast_like(const Node& node) {
  return convert(node, node.input(0), node.input_type(1));
}

Results import_bit_cast(const Node& node) { return bitcast(node.input(0), node.dtype("to")); }

}  // namespace

Table cast_operators() {
  return {
      {"BitCast", import_bit_cast},
      {"Cast", import_cast},
      {"CastLike", import_cast_like},
  };
}

}  // namespace supple::importer
