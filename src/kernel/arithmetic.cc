#include "kernel/arithmetic.h"

#include <dmlc/logging.h>

#include <algorithm>
#include <cmath>
#include <type_traits>

#include "kernel/scalar.h"

namespace supple::kernel {
namespace {

double apply_real(UnaryOp op, double x) {
  // clang-format off
  switch (op) {
    case UnaryOp::Neg: return -x;
    case UnaryOp::Abs: return std::abs(x);
    case UnaryOp::Floor: return std::floor(x);
    case UnaryOp::Ceil: return std::ceil(x);
    case UnaryOp::Round: return std::nearbyint(x);
    case UnaryOp::Sqrt: return std::sqrt(x);
    case UnaryOp::Exp: return std::exp(x);
    case UnaryOp::Log: return std::log(x);
    case UnaryOp::Erf: return std::erf(x);
    case UnaryOp::Tanh: return std::tanh(x);
    case UnaryOp::Sigmoid: return 1 / (1 + std::exp(-x));
    case UnaryOp::Sin: return std::sin(x);
    case UnaryOp::Cos: return std::cos(x);
    case UnaryOp::Tan: return std::tan(x);
    case UnaryOp::Asin: return std::asin(x);
    case UnaryOp::Acos: return std::acos(x);
    case UnaryOp::Atan: return std::atan(x);
    case UnaryOp::Sinh: return std::sinh(x);
    case UnaryOp::Cosh: return std::cosh(x);
    case UnaryOp::Asinh: return std::asinh(x);
    case UnaryOp::Acosh: return std::acosh(x);
    case UnaryOp::Atanh: return std::atanh(x);
    case UnaryOp::Not: break;
  }
  // clang-format on
  LOG(FATAL) << name_of(op) << " of a float";
  return 0;
}

double apply_real(BinaryOp op, double a, double b) {
  // clang-format off
  switch (op) {
    case BinaryOp::Add: return a + b;
    case BinaryOp::Sub: return a - b;
    case BinaryOp::Mul: return a * b;
    case BinaryOp::Div: return a / b;
    case BinaryOp::Rem: return std::fmod(a, b);
    case BinaryOp::Pow: return std::pow(a, b);
    case BinaryOp::Min: return a < b || std::isnan(a) ? a : b;
    case BinaryOp::Max: return a > b || std::isnan(a) ? a : b;
    default: break;
  }
  // clang-format on
  LOG(FATAL) << name_of(op) << " of floats";
  return 0;
}

/// The result's bits before they are cut to `width`. `T` carries the signedness.
template <typename T>
uint64_t apply_integer(BinaryOp op, unsigned width, T a, T b) {
  const auto x = static_cast<uint64_t>(a);
  const auto y = static_cast<uint64_t>(b);
  const bool by_minus_one = std::is_signed_v<T> && y == ~uint64_t{0};
  // clang-format off
  switch (op) {
    case BinaryOp::Add: return x + y;
    case BinaryOp::Sub: return x - y;
    case BinaryOp::Mul: return x * y;
    case BinaryOp::Div: return b == 0 || by_minus_one ? x * y : a / b;
    case BinaryOp::Rem: return b == 0 || by_minus_one ? 0 : a % b;
    case BinaryOp::Min: return std::min(a, b);
    case BinaryOp::Max: return std::max(a, b);
    case BinaryOp::And: return x & y;
    case BinaryOp::Or: return x | y;
    case BinaryOp::Xor: return x ^ y;
    case BinaryOp::Shl: return y < width ? x << y : 0;
    case BinaryOp::Shr: return y < width ? a >> y : a >> (width - 1) >> 1;
    default: break;
  }
  // clang-format on
  LOG(FATAL) << name_of(op) << " of integers";
  return 0;
}

template <typename T>
int64_t compare(BinaryOp op, T a, T b) {
  if (op == BinaryOp::Eq) return a == b;
  return op == BinaryOp::Lt ? a < b : a <= b;
}

template <typename T>
Scalar apply_as(BinaryOp op, DType type, T a, T b) {
  if (is_comparison(op)) return compare(op, a, b);
  if constexpr (std::is_integral_v<T>) {
    return convert(static_cast<int64_t>(apply_integer(op, info(type).bits, a, b)), type);
  } else {
    return convert(apply_real(op, a, b), type);
  }
}

}  // namespace

Scalar apply(UnaryOp op, DType type, Scalar x) {
  if (is_float(type)) return convert(apply_real(op, std::get<double>(x)), type);
  const int64_t value = std::get<int64_t>(x);
  if (op == UnaryOp::Not) return type == DType::Bool ? Scalar(1 - value) : convert(~value, type);
  const bool negated = op == UnaryOp::Neg || (is_signed(type) && value < 0);
  return negated ? apply(BinaryOp::Sub, type, 0, x) : x;
}

Scalar apply(BinaryOp op, DType type, Scalar a, Scalar b) {
  if (is_float(type)) return apply_as(op, type, std::get<double>(a), std::get<double>(b));
  if (is_signed(type)) return apply_as(op, type, std::get<int64_t>(a), std::get<int64_t>(b));
  return apply_as<uint64_t>(op, type, std::get<int64_t>(a), std::get<int64_t>(b));
}

Scalar apply_mul_add(DType type, Scalar a, Scalar b, Scalar c) {
  if (!is_float(type)) return apply(BinaryOp::Add, type, apply(BinaryOp::Mul, type, a, b), c);
  const auto single = [](Scalar x) { return static_cast<float>(std::get<double>(x)); };
  if (type == DType::F32) return double{std::fma(single(a), single(b), single(c))};
  return std::fma(std::get<double>(a), std::get<double>(b), std::get<double>(c));
}

}  // namespace supple::kernel
