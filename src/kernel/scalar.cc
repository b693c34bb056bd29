#include "kernel/scalar.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

#include "kernel/float_format.h"

namespace supple::kernel {
namespace {

constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();
constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr int kExponentBias = 127;
constexpr uint64_t kExponentNaN = 0xff;

double decode(const FloatFormat& format, uint64_t bits) {
  const uint32_t code = bits & (format.sign - 1);
  const bool negative = (bits & format.sign) != 0;
  if (format.unsigned_zero() && negative && code == 0) return kNaN;
  const uint32_t leading_one = 1U << format.mantissa_bits;
  const int exponent = static_cast<int>(code / leading_one);
  const uint32_t significand = code % leading_one + (exponent > 0 ? leading_one : 0);
  double size = std::ldexp(significand, std::max(exponent, 1) - format.bias - format.mantissa_bits);
  if (code > format.largest) {
    size = format.has_infinity && code == format.overflow ? kInfinity : kNaN;
  }
  return negative ? -size : size;
}

uint64_t encode(const FloatFormat& format, double value) {
  const uint32_t sign = std::signbit(value) ? format.sign : 0;
  if (std::isnan(value)) return sign | format.nan;
  if (std::isinf(value)) return sign | format.overflow;
  // Codes count units in the last place, so rounding up may carry into the exponent.
  const int exponent = std::max(std::ilogb(value), 1 - format.bias);
  const double units = std::nearbyint(std::ldexp(std::abs(value), format.mantissa_bits - exponent));
  const uint32_t code =
      ((exponent + format.bias - 1) << format.mantissa_bits) + static_cast<uint32_t>(units);
  if (code > format.largest) return sign | format.overflow;
  return code == 0 && format.unsigned_zero() ? 0 : sign | code;
}

/// The nearest power of two. A tie goes up.
uint64_t encode_exponent(double value) {
  if (!(value > 0) || std::isinf(value)) return kExponentNaN;
  const int exponent = std::ilogb(value);
  const int nearest = exponent + (std::ldexp(value, -exponent) >= 1.5 ? 1 : 0);
  return std::clamp<int>(nearest + kExponentBias, 0, kExponentNaN);
}

double decode_float(DType type, uint64_t bits) {
  if (type == DType::F64) return std::bit_cast<double>(bits);
  if (type == DType::F32) return std::bit_cast<float>(static_cast<uint32_t>(bits));
  if (const auto format = float_format(type)) return decode(*format, bits);
  return bits == kExponentNaN ? kNaN : std::ldexp(1.0, static_cast<int>(bits) - kExponentBias);
}

uint64_t encode_float(DType type, double value) {
  if (type == DType::F64) return std::bit_cast<uint64_t>(value);
  if (type == DType::F32) return std::bit_cast<uint32_t>(static_cast<float>(value));
  if (const auto format = float_format(type)) return encode(*format, value);
  return encode_exponent(value);
}

uint64_t low_bits(int count) { return ~uint64_t{0} >> (64 - count); }

int64_t wrap(uint64_t bits, DType type) {
  const int unused = 64 - info(type).bits;
  if (is_signed(type)) return static_cast<int64_t>(bits << unused) >> unused;
  return static_cast<int64_t>(bits << unused >> unused);
}

int64_t saturate(double value, DType type) {
  const int digits = info(type).bits - (is_signed(type) ? 1 : 0);
  const double limit = std::ldexp(1.0, digits);
  if (std::isnan(value)) return 0;
  if (value >= limit) return static_cast<int64_t>(low_bits(digits));
  if (is_signed(type)) return static_cast<int64_t>(std::max(value, -limit));
  return static_cast<int64_t>(static_cast<uint64_t>(std::max(value, 0.0)));
}

/// `value` as a double that rounds to `to` as `value` itself does: where bits have to go, a sticky
/// bit stands for them, so that rounding twice does no harm.
double to_double(int64_t value, DType from, DType to) {
  constexpr int64_t kExact = int64_t{1} << 53;
  constexpr int64_t kDropped = 0x7ff;
  if (to != DType::F64 && (value > kExact || value < (from == DType::U64 ? 0 : -kExact))) {
    value = (value | ((value & kDropped) + kDropped)) & ~kDropped;
  }
  if (from == DType::U64) return static_cast<double>(static_cast<uint64_t>(value));
  return static_cast<double>(value);
}

}  // namespace

Scalar convert(Scalar value, DType from, DType to) {
  if (to == DType::Bool) return int64_t{std::visit([](auto x) { return x != 0; }, value)};
  const auto* integer = std::get_if<int64_t>(&value);
  if (!is_float(to)) return integer ? wrap(*integer, to) : saturate(std::get<double>(value), to);
  const double real = integer ? to_double(*integer, from, to) : std::get<double>(value);
  return decode_float(to, encode_float(to, real));
}

Scalar convert(Scalar value, DType type) { return convert(value, DType::I64, type); }

Scalar read_scalar(DType type, const std::byte* address) {
  static_assert(std::endian::native == std::endian::little);
  uint64_t bits = 0;
  std::memcpy(&bits, address, size_of(type));
  if (is_float(type)) return decode_float(type, bits);
  return type == DType::Bool ? int64_t{bits != 0} : wrap(bits, type);
}

void write_scalar(DType type, std::byte* address, Scalar value) {
  value = convert(value, type);
  const uint64_t bits = is_float(type) ? encode_float(type, std::get<double>(value))
                                       : std::get<int64_t>(value) & low_bits(info(type).bits);
  std::memcpy(address, &bits, size_of(type));
}

}  // namespace supple::kernel
