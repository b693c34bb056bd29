#pragma once

#include "kernel/expr.h"

/// The functions of float32 in terms of arithmetic, for back ends to inline. NaN, infinities and
/// signed zeros give what C gives. The largest errors, in units in the last place, are:
///
///     Exp 3   Log 1   Erf 7   Tanh 4   Sigmoid 4   Sin, Cos 3   Pow 1 (2 for a constant exponent)
///     Tan 6   Asin, Acos, Atan 3   Sinh, Cosh 8   Asinh, Acosh, Atanh 4   Rem 0
///
/// Float64 has Exp, to 1 unit, and Tanh, Sin and Cos, to 4. Its other functions call the C library.
///
/// Exp and Sigmoid give zero in place of results under 2e-38, and so never meet a subnormal number.
namespace supple::kernel {

/// No processor has an instruction for these. Each is approximated, or calls the C library.
constexpr bool is_transcendental(UnaryOp op) { return op > UnaryOp::Sqrt; }

/// `expr`, a `Unary` or a `Binary`, with its outermost operator expanded; or no expression if there
/// is no approximation of it. Sin and Cos leave huge arguments to the C library, which
/// for float32 they do only if the back end `has_library`.
Expr approximate(const Expr& expr, bool has_library = true);

// Functions that are formulas over the others, for float32 and float64. Each keeps the digits that
// its plain definition would lose.

/// e^x, down to the least subnormal number.
Expr gradual_exp(const Expr& x);
/// e^x in float32 for x <= 0 or NaN, in fewer steps than `Exp`. Its error is at most 3 - x units in
/// the last place, as if x had been rounded once more.
Expr decaying_exp(const Expr& x);
/// e^x - 1.
Expr expm1(const Expr& x);
/// ln(1 + x).
Expr log1p(const Expr& x);
/// x times the normal distribution function of x. In float32 that factor is right to 3e-7, and to
/// 0.3% of itself down to x = -13, where it ends.
Expr gelu(const Expr& x);

/// Whether some part of `expr` has no approximation, and so cannot do without the C library.
bool needs_library(const Expr& expr);

}  // namespace supple::kernel
