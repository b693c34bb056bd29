// Changes of element type.

#include "onnx/operators/casts.h"

#include "onnx/operators/common.h"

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
Tensor to_exponent(const Node& node, const Tensor& given) {
  constexpr double kOne = 1 << 23;
  constexpr double kNaN = 255;
  const std::string mode = node.option("round_mode", {"up", "down", "nearest"});
  const Tensor x = abs(cast(given, DType::F32));
  const Tensor bits = bitcast(x, DType::U32);
  const double carry = mode == "up" ? kOne - 1 : (mode == "nearest" ? kOne / 2 : 0);
  const Tensor exponent = (bits + carry) / kOne;
  const Tensor result = node.flag("saturate", true)
                            ? where(equal(x, x), min(exponent, kNaN - 1), like(bits, kNaN))
                            : where(x > 0, min(exponent, kNaN), like(bits, kNaN));
  return bitcast(cast(result, DType::U8), DType::F8E8M0);
}

}  // namespace

Tensor convert(const Node& node, const Tensor& x, DType type) {
  if (x.dtype() == type) return x;
  if (type == DType::F8E8M0) return to_exponent(node, x);
  if (const auto limit = saturation_limit(type); limit && node.flag("saturate", true)) {
    const Tensor wide = cast(x, x.dtype() == DType::F64 ? DType::F64 : DType::F32);
    return cast(clamp(wide, -*limit, *limit), type);
  }
  // Floats beyond the range of a sub-byte integer wrap around, as they do in NumPy.
  if (is_float(x.dtype()) && is_integer(type) && info(type).bits < 8) {
    return cast(cast(x, DType::I32), type);
  }
  return cast(x, type);
}

namespace {

Results import_cast(const Node& node) { return convert(node, node.input(0), node.dtype("to")); }

Results import_cast_like(const Node& node) {
  const auto* any = node.value(1)->type.as<ir::AnyRankType>();
  return convert(node, node.input(0), any != nullptr ? any->dtype : node.input(1).dtype());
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
