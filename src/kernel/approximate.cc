// The coefficients minimize the largest relative error on the stated intervals.

#include "kernel/approximate.h"

#include <array>
#include <cmath>
#include <limits>
#include <numbers>
#include <ranges>

#include "kernel/notation.h"

namespace supple::kernel {
namespace {

using namespace notation;
using std::numbers::ln2;
using std::numbers::log2e;
using std::numbers::pi;

constexpr double kInfinity = std::numeric_limits<double>::infinity();
constexpr double kNaN = std::numeric_limits<double>::quiet_NaN();

/// Adding these rounds a small number to an integer, which the sum holds in its lowest bits.
constexpr double kRounder32 = 0x1.8p23;
constexpr double kRounder64 = 0x1.8p52;

/// ln 2 in two parts. The first is so short that its product with any exponent is exact.
constexpr double kLn2High = 0x1.63p-1;
constexpr double kLn2Low = ln2 - kLn2High;

Expr fma(const Expr& a, double b, const Expr& c) { return mul_add(a, like(a, b), c); }
Expr fma(const Expr& a, double b, double c) { return fma(a, b, like(a, c)); }
Expr abs(const Expr& x) { return unary(UnaryOp::Abs, x); }
Expr neg(const Expr& x) { return unary(UnaryOp::Neg, x); }
Expr bits(const Expr& x) { return bitcast(x, x.type() == DType::F32 ? DType::I32 : DType::I64); }

Expr at_least(const Expr& x, double low) { return binary(BinaryOp::Max, x, like(x, low)); }

Expr clamp(const Expr& x, double low, double high) {
  return binary(BinaryOp::Min, at_least(x, low), like(x, high));
}

Expr is_whole(const Expr& x) { return binary(BinaryOp::Eq, unary(UnaryOp::Floor, x), x); }

/// `x`, negated where the int32 `sign` has its highest bit set. Its other bits are zero.
Expr flip_sign(const Expr& x, const Expr& sign) {
  return bitcast(binary(BinaryOp::Xor, bits(x), sign), DType::F32);
}

/// `scale` * (c[0] + c[1] x + c[2] x^2 + ...).
Expr polynomial(const Expr& x, std::initializer_list<double> c, double scale = 1) {
  Expr sum;
  for (const double term : std::views::reverse(c)) {
    sum = sum ? mul_add(sum, x, like(x, term * scale)) : like(x, term * scale);
  }
  return sum;
}

/// An integer n, and 2^(n + shift). The power is 0 for an exponent of -127 and infinity for 128.
struct PowerOfTwo {
  Expr n, power;
};

PowerOfTwo nearest_power(const Expr& x, double factor, int shift) {
  const double rounder = kRounder32 + 127 + shift;
  const Expr rounded = fma(x, factor, rounder);
  return {rounded - rounder, bitcast(bits(rounded) << 23, DType::F32)};
}

/// e^(sign * x) as a product. Moving 2^shift between the factors chooses where the power, and with
/// it the result, jumps to zero and to infinity.
struct Exponential {
  Expr fraction, power;
};

/// e^(sign * x) / 2^shift, for x within ln 2 / 2 of 0.
Expr reduced_exp(const Expr& x, double sign, int shift) {
  return polynomial(
      x,
      {1, sign * 0.999999702, 0.499991477, sign * 0.166676477, 0.0418982506, sign * 0.00828982703},
      std::ldexp(1.0, -shift));
}

Exponential exponential(const Expr& x, double sign, int shift) {
  const auto [n, power] = nearest_power(x, sign * log2e, shift);
  return {reduced_exp(fma(n, -sign * kLn2Low, fma(n, -sign * kLn2High, x)), sign, shift), power};
}

Expr exp(const Expr& x) {
  const auto [fraction, power] = exponential(clamp(x, -87.3, 89), 1, -1);
  return fraction * power;
}

/// The denominator becomes infinite before the quotient can become subnormal.
Expr sigmoid(const Expr& x) {
  const auto [fraction, power] = exponential(clamp(x, -87.3, 30), -1, 2);
  return like(x, 1) / mul_add(fraction, power, like(x, 1));
}

/// m / (m + 2) with m = e^2x - 1, which loses no digits near zero and reaches 1 and -1 exactly.
Expr tanh(const Expr& x) {
  const Expr bounded = clamp(x, -10, 10);
  const auto [n, power] = nearest_power(bounded, 2 * log2e, 0);
  const Expr h = fma(n, -ln2 / 2, bounded);  // At most ln 2 / 4.
  const Expr small =
      h * polynomial(h, {2, 1.99999988, 1.33332372, 0.666678965, 0.267720729, 0.0887725428});
  const Expr m = mul_add(power, small, neg(like(x, 1) - power));  // This order keeps minus zero.
  return m / (m + 2);
}

/// A rational function fitted up to 3.9. From there it rises past 1, so the clamp makes it exact.
/// A moderate constant that `x` is scaled by, as in GELU, goes into the coefficients.
Expr erf(Expr x) {
  double s = 1;
  const auto* scaled = x.as<Binary>();
  const bool is_scaled = scaled && (scaled->op == BinaryOp::Mul || scaled->op == BinaryOp::Div);
  if (const auto* factor = is_scaled ? scaled->b.as<Const>() : nullptr) {
    if (const double by = std::get<double>(factor->value); by >= 0.5 && by <= 2) {
      s = scaled->op == BinaryOp::Mul ? by : 1 / by;
      x = Expr(scaled->a);
    }
  }
  const auto term = [&](double coefficient, int power) { return coefficient * std::pow(s, power); };
  const Expr bounded = clamp(x, -4.5 / s, 4.5 / s);
  const Expr z = bounded * bounded;
  const Expr p = polynomial(z, {term(1.12837911, 1), term(0.188660875, 3), term(0.0513695069, 5),
                                term(0.00354023976, 7), term(0.000230004443, 9)});
  const Expr q =
      polynomial(z, {1, term(0.500528812, 2), term(0.11237248, 4), term(0.0143422792, 6),
                     term(0.00104521471, 8), term(2.32414259e-05, 10), term(-1.1346846e-07, 12)});
  return clamp(bounded * p / q, -1, 1);
}

/// `value` where x is positive and finite, and the logarithm's special value elsewhere.
Expr with_log_limits(const Expr& x, const Expr& value) {
  const Expr not_positive = blend(equal(x, 0), like(x, -kInfinity), like(x, kNaN));
  return blend(greater(x, 0), blend(equal(x, kInfinity), x, value), not_positive);
}

/// Writes x as 2^e (1 + f), with 1 + f between the square roots of 1/2 and 2.
Expr log(const Expr& x) {
  const Expr subnormal = less(x, std::numeric_limits<float>::min());
  const Expr word = bits(blend(subnormal, x * 0x1p23, x));
  const Expr exponent = (word - bits(like(x, std::sqrt(0.5)))) >> 23;
  const Expr f = bitcast(word - (exponent << 23), DType::F32) - 1;
  const Expr e = cast(exponent, DType::F32) - blend(subnormal, like(x, 23), like(x, 0));
  const Expr tail = polynomial(f, {-0.5, 0.333333313, -0.250008196, 0.200012416, -0.166234091,
                                   0.1420158, -0.131596103, 0.127622172, -0.0763643906});
  return with_log_limits(x, fma(e, kLn2High, f + mul_add(f * f, tail, e * kLn2Low)));
}

/// A float32 above 2^22 in size, less a multiple of 2 pi, as float64. It is m 2^e, and only 64 bits
/// of 1 / (2 pi), from the e-th on, matter to the fraction of a turn.
Expr within_one_turn(const Expr& x) {
  // The first 192 bits after the point of 1 / (4 pi), since e starts at -1.
  constexpr auto kBits =
      std::to_array<uint64_t>({0x145f306dc9c882a5, 0x3f84eafa3ea69bb8, 0x1b6c52b327887208});
  const Expr word = cast(bitcast(x, DType::U32), DType::U64);
  const Expr m = (word & 0x7fffff) | like(word, 0x800000);
  const Expr skipped = ((word >> 23) & 255) - like(word, 149);
  const auto part = [&](size_t i) {
    return blend(less(skipped, 64), like(word, static_cast<int64_t>(kBits[i])),
                 like(word, static_cast<int64_t>(kBits[i + 1])));
  };
  const Expr shift = skipped & 63;
  const Expr window = binary(BinaryOp::Shl, part(0), shift) |
                      binary(BinaryOp::Shr, part(1), like(word, 64) - shift);
  const Expr angle = cast(bitcast(m * window, DType::I64), DType::F64) * (pi * 0x1p-63);
  // The last term is NaN for an infinity.
  return blend(less(x, 0), neg(angle), angle) + cast(x * 0, DType::F64);
}

/// For a huge float64, from the C library's tangent.
Expr sine_by_tangent(const Expr& x, UnaryOp op) {
  const Expr t = unary(UnaryOp::Tan, x * 0.5);
  const Expr sine = t * 2 / mul_add(t, t, like(x, 1));
  return op == UnaryOp::Sin ? sine : sine / unary(UnaryOp::Tan, x);
}

/// Subtracts a multiple of pi (for the cosine, an odd multiple of pi / 2) in float64, where two
/// parts of pi are enough for arguments up to 2^22.
Expr sine(const Expr& x, UnaryOp op, bool has_library) {
  constexpr double kPiHigh = 0x1.921fb54p1;
  constexpr double kPiLow = 0x1.10b4611a62633p-29;
  const Expr is_huge = greater(abs(x), 0x1p22);
  Expr wide = cast(x, DType::F64);
  if (!has_library) wide = blend(is_huge, within_one_turn(x), wide);
  const bool cosine = op == UnaryOp::Cos;
  const Expr rounded = cosine ? fma(wide, 1 / pi, 0.5) + kRounder64 : fma(wide, 1 / pi, kRounder64);
  const Expr turns = cosine ? rounded - kRounder64 - 0.5 : rounded - kRounder64;
  const Expr r = cast(fma(turns, -kPiLow, fma(turns, -kPiHigh, wide)), DType::F32);
  const Expr z = r * r;
  const Expr tail = polynomial(z, {-0.166666597, 0.00833306927, -0.000198097681, 2.60605384e-06});
  const Expr size = blend(equal(r, 0), r, clamp(mul_add(r, z * tail, r), -1, 1));
  const Expr value = flip_sign(size, cast(bits(rounded), DType::I32) << 31);
  return has_library ? select(is_huge, cast(sine_by_tangent(wide, op), DType::F32), value) : value;
}

/// In float64, to about 38 bits, for a float32 that is positive and finite.
Expr wide_log2(const Expr& x) {
  const Expr wide = cast(x, DType::F64);
  const Expr word = bitcast(wide, DType::U64);
  const Expr one = bitcast(like(wide, 1), DType::U64);
  const Expr biased = (word + (one - bitcast(like(wide, std::sqrt(0.5)), DType::U64))) >> 52;
  const Expr m = bitcast(word - (biased << 52) + one, DType::F64);
  const Expr e = bitcast(biased | bitcast(like(wide, 0x1p52), DType::U64), DType::F64);
  const Expr s = (m - 1) / (m + 1);
  const Expr series = polynomial(s * s, {2.88539008179009, 0.961796673327461, 0.577083588187675,
                                         0.411672506538152, 0.340734318013476});
  return mul_add(s, series, e - (0x1p52 + 1023));
}

/// In float64, to about 29 bits, over the exponents that matter to float32.
Expr wide_exp2(const Expr& x) {
  const Expr bounded = clamp(x, -200, 200);
  const Expr rounded = bounded + (kRounder64 + 1023);
  const Expr f = bounded - (rounded - (kRounder64 + 1023));
  return polynomial(f, {1, 0.693147202855066, 0.240226479136338, 0.0555033247113042,
                        0.00961843735719671, 0.00133988744120628, 0.000153533620183207}) *
         bitcast(bits(rounded) << 52, DType::F64);
}

/// The logarithm's error is multiplied by the exponent, so it is taken in float64.
Expr pow(const Expr& x, const Expr& y) {
  const Expr size = abs(x);
  const Expr logarithm = with_log_limits(cast(size, DType::F64), wide_log2(size));
  const Expr magnitude = cast(wide_exp2(logarithm * cast(y, DType::F64)), DType::F32);
  const Expr is_one = equal(y, 0) | equal(x, 1) | (equal(x, -1) & equal(abs(y), kInfinity));
  const Expr whole = is_whole(y);
  const Expr odd = whole & unary(UnaryOp::Not, is_whole(y * 0.5));
  const Expr sign = blend(odd, bits(x) & bits(like(x, -0.0)), constant(DType::I32, 0));
  const Expr undefined = less(x, 0) & greater(x, -kInfinity) & unary(UnaryOp::Not, whole);
  return blend(is_one, like(x, 1), blend(undefined, like(x, kNaN), flip_sign(magnitude, sign)));
}

Expr pow_of_constant(const Expr& x, double y) {
  const Expr one = like(x, 1);
  if (y == 1) return x;
  if (y == 2) return x * x;
  if (y == 3) return x * x * x;
  if (y == -1) return one / x;
  if (std::abs(y) != 0.5) return {};
  // Unlike the square root, the power is positive at minus zero and at minus infinity.
  const Expr root = blend(equal(x, -kInfinity), like(x, kInfinity), unary(UnaryOp::Sqrt, x + 0.0));
  return y > 0 ? root : one / root;
}

Expr with_sign_of(const Expr& x, const Expr& size) {
  return flip_sign(size, bits(x) & bits(like(x, -0.0)));
}

/// Beyond 1, it is pi / 2 less the arc tangent of the reciprocal.
Expr atan(const Expr& x) {
  const Expr is_steep = greater(abs(x), 1);
  const Expr r = blend(is_steep, like(x, 1) / abs(x), abs(x));
  const Expr z = r * r;
  const Expr angle =
      mul_add(r * z,
              polynomial(z, {-0.333331525, 0.199937731, -0.142110556, 0.106660038, -0.0755221248,
                             0.0432118364, -0.0163679142, 0.0029206886}),
              r);
  return with_sign_of(x, blend(is_steep, like(x, pi / 2) - angle, angle));
}

/// From 1/2 on, the arc cosine is twice the arc sine of sqrt((1 - x) / 2).
Expr arc(const Expr& x, UnaryOp op) {
  const Expr is_small = less(abs(x), 0.5);
  const Expr z = blend(is_small, x * x, fma(abs(x), -0.5, 0.5));
  const Expr r = blend(is_small, abs(x), unary(UnaryOp::Sqrt, z));
  const Expr angle = mul_add(
      r * z, polynomial(z, {0.166667536, 0.0749524161, 0.0454770997, 0.0241476018, 0.0422185659}),
      r);
  if (op == UnaryOp::Asin) return with_sign_of(x, blend(is_small, angle, fma(angle, -2, pi / 2)));
  return blend(is_small, like(x, pi / 2) - with_sign_of(x, angle),
               blend(less(x, 0), fma(angle, -2, pi), angle * 2));
}

/// A large result is a square, whose factors do not overflow before it does.
Expr hyperbolic(const Expr& x, UnaryOp op) {
  const Expr is_large = greater(abs(x), 40);
  const Expr less_one = expm1(blend(is_large, abs(x) * 0.5, abs(x)));
  const Expr power = less_one + 1;
  const Expr twice = op == UnaryOp::Sinh ? less_one + less_one / power : power + like(x, 1) / power;
  const Expr size = blend(is_large, power * 0.5 * power, twice * 0.5);
  return op == UnaryOp::Sinh ? with_sign_of(x, size) : size;
}

/// Where the square of x would overflow, both are ln(2 x).
Expr area(const Expr& x, UnaryOp op) {
  const Expr size = op == UnaryOp::Asinh ? abs(x) : x - 1;
  const Expr is_large = greater(size, 0x1p30);
  const Expr rest = op == UnaryOp::Asinh
                        ? x * x / (unary(UnaryOp::Sqrt, mul_add(x, x, like(x, 1))) + 1)
                        : unary(UnaryOp::Sqrt, size * (x + 1));
  const Expr value =
      log1p(blend(is_large, size, size + rest)) + blend(is_large, like(x, ln2), like(x, 0));
  return op == UnaryOp::Asinh ? with_sign_of(x, value) : blend(less(x, 1), like(x, kNaN), value);
}

/// In float64 every step is exact, unless the quotient is huge.
Expr remainder(const Expr& x, const Expr& y) {
  const Expr a = cast(abs(x), DType::F64);
  const Expr b = cast(abs(y), DType::F64);
  const Expr quotient = unary(UnaryOp::Floor, a / b);
  const Expr rest = select(less(quotient, 0x1p26) & less(b, kInfinity), a - quotient * b,
                           binary(BinaryOp::Rem, a, b));
  return with_sign_of(x, cast(rest, DType::F32));
}

/// c[0] + c[1] x + ..., where c[k] is 1 / (first + k step)!, up to the term with `last`!.
Expr taylor(const Expr& x, int first, int last, int step = 1) {
  Expr series;
  for (int n = last; n >= first; n -= step) {
    double factorial = 1;
    for (int k = 2; k <= n; ++k) factorial *= k;
    series = series ? mul_add(series, x, like(x, 1 / factorial)) : like(x, 1 / factorial);
  }
  return series;
}

/// The power of two comes in two factors, so that the result overflows and underflows as it should.
Expr double_exp(const Expr& x) {
  constexpr double kHigh = 0x1.62e42fep-1;
  constexpr double kLow = 0x1.f473de6af278fp-30;
  const Expr bounded = clamp(x, -750, 710);
  const Expr n = fma(bounded, log2e, kRounder64) - kRounder64;
  const Expr r = fma(n, -kLow, fma(n, -kHigh, bounded));
  const Expr half = fma(n, 0.5, kRounder64) - kRounder64;
  const auto power = [](const Expr& k) {
    return bitcast(bits(k + (kRounder64 + 1023)) << 52, DType::F64);
  };
  return (mul_add(r * r, taylor(r, 2, 13), r) + 1) * power(half) * power(n - half);
}

/// As `sine`, with pi in four parts. The first three are so short that their products are exact.
Expr double_sine(const Expr& x, UnaryOp op) {
  constexpr std::array kPi = {0x1.921fb544p+1, 0x1.0b4611a4p-33, 0x1.13198a2cp-64,
                              0x1.01b839a25204ap-95};
  constexpr int kLastPower = 21;
  const bool cosine = op == UnaryOp::Cos;
  const Expr rounded = cosine ? fma(x, 1 / pi, 0.5) + kRounder64 : fma(x, 1 / pi, kRounder64);
  const Expr turns = cosine ? rounded - kRounder64 - 0.5 : rounded - kRounder64;
  Expr r = x;
  for (const double part : kPi) r = fma(turns, -part, r);
  const Expr z = neg(r * r);
  const Expr size =
      blend(equal(r, 0), r, clamp(mul_add(r * z, taylor(z, 3, kLastPower, 2), r), -1, 1));
  const Expr value = bitcast(binary(BinaryOp::Xor, bits(size), bits(rounded) << 63), DType::F64);
  return select(greater(abs(x), 0x1p22), sine_by_tangent(x, op), value);
}

Expr double_tanh(const Expr& x) {
  const Expr m = expm1(clamp(x, -20, 20) * 2);
  return m / (m + 2);
}

/// GELU is max(x, 0) - |x| q, where q is the chance that a normal variable lies below -|x|. The
/// logarithm of q is nearly a parabola, so a polynomial gives it without a division.
Expr single_gelu(const Expr& x) {
  constexpr double kRounder = kRounder32 + 127;
  const Expr below = at_least(neg(abs(x)), -13);  // There the power of two becomes 0.
  const Expr exponent = polynomial(
      below, {-1, 1.15111439, -0.459112643, 0.0528114693, 0.00752655548, 0.000478269138,
              -5.72291073e-05, -1.64506688e-05, -1.62978379e-06, -7.72328772e-08, -1.45311442e-09});
  const Expr rounded = exponent + kRounder;
  const Expr fraction =
      polynomial(exponent - (rounded - kRounder),
                 {1, 0.693146978, 0.24022242, 0.0555073377, 0.0096715204, 0.00132647461});
  const Expr chance = fraction * bitcast(bits(rounded) << 23, DType::F32);
  // Minus infinity gives NaN, as it does in the definition.
  return mul_add(blend(binary(BinaryOp::Lt, below, x), below, x), chance, at_least(x, -0.0));
}

/// Below -4, 1 + erf cancels, and Laplace's continued fraction for the tail takes over.
Expr double_gelu(const Expr& x) {
  constexpr int kTerms = 30;
  Expr fraction = neg(x);
  for (int k = kTerms; k > 0; --k) fraction = like(x, k) / fraction - x;
  const Expr tail = unary(UnaryOp::Exp, x * x * -0.5) / (fraction * std::sqrt(2 * pi));
  const Expr middle = (unary(UnaryOp::Erf, x * (1 / std::numbers::sqrt2)) + 1) * 0.5;
  return x * blend(less(x, -4), tail, middle);
}

}  // namespace

Expr decaying_exp(const Expr& x) {
  const Expr bounded = at_least(x, -87.5);
  const auto [n, power] = nearest_power(bounded, log2e, -1);
  return reduced_exp(fma(n, -ln2, bounded), 1, -1) * power;
}

Expr gradual_exp(const Expr& x) {
  if (x.type() != DType::F32) return unary(UnaryOp::Exp, x);
  // The sum is exact. Far lower still, the first factor is 0, and nothing underflows.
  constexpr double kShift = 20;
  const Expr is_low = less(x, -80);
  return unary(UnaryOp::Exp, blend(is_low, x + kShift, x)) *
         blend(is_low, like(x, std::exp(-kShift)), like(x, 1));
}

Expr expm1(const Expr& x) {
  // Taylor's series serves up to 1/2, from where the subtraction costs less than two bits.
  const Expr series = taylor(x, 1, x.type() == DType::F32 ? 8 : 15);
  return blend(less(abs(x), 0.5), x * series, unary(UnaryOp::Exp, x) - 1);
}

Expr log1p(const Expr& x) {
  // What the sum loses to rounding is added back, times the slope of the logarithm.
  const Expr sum = x + 1;
  const Expr lost = (x - (sum - 1)) / sum;
  const Expr is_number = binary(BinaryOp::Eq, lost, lost);
  return blend(equal(sum, 1), x, unary(UnaryOp::Log, sum) + blend(is_number, lost, like(x, 0)));
}

Expr gelu(const Expr& x) { return x.type() == DType::F32 ? single_gelu(x) : double_gelu(x); }

Expr approximate(const Expr& expr, bool has_library) {
  const bool single = expr.type() == DType::F32;
  if (const auto* node = expr.as<Binary>(); node && node->op == BinaryOp::Pow) {
    if (const auto* y = node->b.as<Const>()) {
      if (Expr simple = pow_of_constant(node->a, std::get<double>(y->value))) return simple;
    }
    return single ? pow(node->a, node->b) : Expr();
  }
  if (const auto* node = expr.as<Binary>(); node && node->op == BinaryOp::Rem && single)
    return remainder(node->a, node->b);
  const auto* node = expr.as<Unary>();
  if (!node) return {};
  const Expr& x = node->x;
  if (!single) {
    if (node->op == UnaryOp::Exp) return double_exp(x);
    if (node->op == UnaryOp::Tanh) return double_tanh(x);
    if (node->op == UnaryOp::Sin || node->op == UnaryOp::Cos) return double_sine(x, node->op);
    if (node->op != UnaryOp::Sigmoid) return {};
    const Expr power = unary(UnaryOp::Exp, neg(abs(x)));
    return blend(less(x, 0), power, like(x, 1)) / (power + 1);
  }
  switch (node->op) {
    case UnaryOp::Exp:
      return exp(x);
    case UnaryOp::Log:
      return log(x);
    case UnaryOp::Erf:
      return erf(x);
    case UnaryOp::Tanh:
      return tanh(x);
    case UnaryOp::Sigmoid:
      return sigmoid(x);
    case UnaryOp::Sin:
    case UnaryOp::Cos:
      return sine(x, node->op, has_library);
    case UnaryOp::Tan:
      return sine(x, UnaryOp::Sin, has_library) / sine(x, UnaryOp::Cos, has_library);
    case UnaryOp::Asin:
    case UnaryOp::Acos:
      return arc(x, node->op);
    case UnaryOp::Atan:
      return atan(x);
    case UnaryOp::Sinh:
    case UnaryOp::Cosh:
      return hyperbolic(x, node->op);
    case UnaryOp::Asinh:
    case UnaryOp::Acosh:
      return area(x, node->op);
    case UnaryOp::Atanh:
      return with_sign_of(x, log1p(abs(x) * 2 / (like(x, 1) - abs(x))) * 0.5);
    default:
      return {};
  }
}

bool needs_library(const Expr& expr) {
  bool found = false;
  visit(expr, [&](const Expr& node) {
    const auto* unary = node.as<Unary>();
    const auto* binary = node.as<Binary>();
    const bool is_function =
        (unary && is_transcendental(unary->op)) ||
        (binary && (binary->op == BinaryOp::Pow || binary->op == BinaryOp::Rem));
    if (found || !is_function || !is_float(node.type())) return;
    const Expr expansion = approximate(node, /*has_library=*/false);
    found = !expansion || needs_library(expansion);
  });
  return found;
}

}  // namespace supple::kernel
