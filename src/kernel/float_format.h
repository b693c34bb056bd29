#pragma once

#include <cstdint>
#include <optional>

#include "supple/dtype.h"

namespace supple::kernel {

/// The layout of a float with a sign and subnormal numbers. Codes here exclude the sign bit.
struct FloatFormat {
  int mantissa_bits;
  int bias;
  uint32_t sign;      ///< The sign bit.
  uint32_t largest;   ///< The largest finite number. Higher codes are infinity or NaN.
  uint32_t overflow;  ///< What a number beyond the largest becomes.
  uint32_t nan;       ///< What NaN becomes. Where the format has no NaN, it is minus zero.
  bool has_infinity;  ///< If so, it is `overflow`.

  /// Whether the code of minus zero stands for NaN.
  constexpr bool unsigned_zero() const { return overflow == sign; }
};

/// The format of any float narrower than float32, but for float8_e8m0fnu, a bare exponent.
constexpr std::optional<FloatFormat> float_format(DType type) {
  switch (type) {
    case DType::F16:
      return FloatFormat{10, 15, 0x8000, 0x7bff, 0x7c00, 0x7e00, true};
    case DType::BF16:
      return FloatFormat{7, 127, 0x8000, 0x7f7f, 0x7f80, 0x7fc0, true};
    case DType::F8E4M3FN:
      return FloatFormat{3, 7, 0x80, 0x7e, 0x7f, 0x7f, false};
    case DType::F8E4M3FNUZ:
      return FloatFormat{3, 8, 0x80, 0x7f, 0x80, 0x80, false};
    case DType::F8E5M2:
      return FloatFormat{2, 15, 0x80, 0x7b, 0x7c, 0x7e, true};
    case DType::F8E5M2FNUZ:
      return FloatFormat{2, 16, 0x80, 0x7f, 0x80, 0x80, false};
    case DType::F4E2M1:
      return FloatFormat{1, 1, 0x8, 0x7, 0x7, 0x8, false};
    default:
      return std::nullopt;
  }
}

}  // namespace supple::kernel
