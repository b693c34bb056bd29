// Element-wise arithmetic, comparisons and logic.

#include <functional>
#include <limits>

#include "onnx/operators/common.h"
#include "ops/functions.h"

namespace supple::importer {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

/// `x` as an operand of arithmetic whose result has `type`.
Tensor operand(const Tensor& x, DType type) {
  if (x.dtype() != type) throw Error(str("cannot combine ", type, " with ", x.dtype()));
  return is_float(type) ? widened(x) : x;
}

Importer function(const std::function<Tensor(const Tensor&)>& formula) {
  return [formula](const Node& node) {
    const Tensor x = node.input(0);
    return narrowed(formula(operand(x, x.dtype())), x.dtype());
  };
}

Importer unary(UnaryOp op) {
  return function([op](const Tensor& x) { return ops::unary(op, x); });
}

/// An operator that rounds, and so leaves integers as they are.
Importer rounding(UnaryOp op) {
  return [op](const Node& node) {
    const Tensor x = node.input(0);
    return is_integer(x.dtype()) ? x : ops::unary(op, x);
  };
}

Importer binary(BinaryOp op) {
  return [op](const Node& node) {
    const Tensor a = node.input(0);
    const DType type = a.dtype();
    const Tensor b = node.input(1);
    if (is_comparison(op)) return ops::binary(op, a, b);
    const Tensor left = operand(a, type);
    return narrowed(ops::binary(op, left, operand(b, type)), type);
  };
}

Importer swapped(BinaryOp op) {
  return [op](const Node& node) {
    const Tensor a = node.input(0);
    return ops::binary(op, node.input(1), a);
  };
}

Tensor combine_inputs(const Node& node, BinaryOp op) {
  const std::vector<Tensor> inputs = node.inputs();
  const DType type = inputs.front().dtype();
  Tensor result = operand(inputs.front(), type);
  for (size_t i = 1; i < inputs.size(); ++i)
    result = ops::binary(op, result, operand(inputs[i], type));
  return result;
}

Importer variadic(BinaryOp op) {
  return
      [op](const Node& node) { return narrowed(combine_inputs(node, op), node.input(0).dtype()); };
}

Results import_mean(const Node& node) {
  return narrowed(combine_inputs(node, BinaryOp::Add) / node.input_count(), node.input(0).dtype());
}

Results import_mod(const Node& node) {
  const DType type = node.input(0).dtype();
  const Tensor a = operand(node.input(0), type);
  const Tensor b = operand(node.input(1), type);
  return narrowed(node.flag("fmod") ? ops::binary(BinaryOp::Rem, a, b) : floor_mod(a, b), type);
}

Results import_pow(const Node& node) {
  const Tensor base = node.input(0);
  const Tensor exponent = node.input(1);
  if (exponent.size() == 1 && exponent.rank() <= base.rank()) {
    if (const auto values = ops::constant_values(exponent.var())) {
      const double power = std::visit([](auto v) { return static_cast<double>(v); }, values->at(0));
      const Tensor x = widened(base);
      if (power == 1) return base;
      if (power == 2) return narrowed(x * x, base.dtype());
      if (power == 3) return narrowed(x * x * x, base.dtype());
    }
  }
  const bool needs_double = !is_float(base.dtype()) || exponent.dtype() == DType::F64;
  const DType type = needs_double ? DType::F64 : compute_type(base.dtype());
  const Tensor x = cast(widened(base), type);
  const Tensor y = cast(widened(exponent), type);
  Tensor power = ops::binary(BinaryOp::Pow, x, y);
  if (is_integer(exponent.dtype()) && size_of(exponent.dtype()) >= size_of(type)) {
    // A long odd exponent becomes even as a float.
    const Tensor is_odd = equal(exponent & like(exponent, 1), 1);
    power = where(is_odd & (x < 0), -abs(power), power);
  }
  if (is_float(base.dtype())) return narrowed(power, base.dtype());
  // A whole power that comes out a last bit short must not be truncated to the number below.
  const Tensor nearest = round(power);
  return cast(where(abs(power - nearest) <= abs(nearest) * 1e-14, nearest, power), base.dtype());
}

Results import_erf(const Node& node) {
  const Tensor x = node.input(0);
  return is_float(x.dtype()) ? narrowed(erf(widened(x)), x.dtype())
                             : cast(erf(cast(x, DType::F64)), x.dtype());
}

Results import_sign(const Node& node) {
  const Tensor x = node.input(0);
  if (is_unsigned(x.dtype())) return min(x, 1);
  return where(x > 0, like(x, 1), where(x < 0, like(x, -1), x));
}

/// `x` with the infinity of that `sign` turned into the last finite number of its type. Finite
/// values stay, since those of a 16-bit chain may lie beyond that.
Tensor without_infinity(const Tensor& x, double sign) {
  static const std::map<DType, double> largest{{DType::F16, 0x1.FFCp15},
                                               {DType::BF16, 0x1.FEp127},
                                               {DType::F32, std::numeric_limits<float>::max()},
                                               {DType::F64, std::numeric_limits<double>::max()}};
  if (!largest.contains(x.dtype())) return x;
  return where(equal(x, sign * std::numeric_limits<double>::infinity()),
               like(x, sign * largest.at(x.dtype())), x);
}

/// A bound that is left out is the end of the type's finite range.
Results import_clip(const Node& node) {
  Tensor x = node.input(0);
  if (node.opset() < 11) {
    constexpr double kLargest = std::numeric_limits<float>::max();
    return clamp(x, node.real("min", -kLargest), node.real("max", kLargest));
  }
  x = node.has_input(1) ? max(x, node.scalar(1)) : without_infinity(x, -1);
  return node.has_input(2) ? min(x, node.scalar(2)) : without_infinity(x, 1);
}

Results import_is_nan(const Node& node) {
  const Tensor x = node.input(0);
  return !equal(x, x);
}

/// A model asks this to catch what overflows its type, so the value is rounded first.
Results import_is_inf(const Node& node) {
  const Tensor given = node.input(0);
  const Tensor wide = widened_float(given);
  const Tensor x = size_of(given.dtype()) == 2 ? rounded(wide, given.dtype()) : wide;
  const bool positive = node.flag("detect_positive", true);
  const bool negative = node.flag("detect_negative", true);
  if (positive && negative) return equal(abs(x), kInfinity);
  if (positive || negative) return equal(x, positive ? kInfinity : -kInfinity);
  return ops::full(node.builder(), DType::Bool, x.shape(), int64_t{0});
}

Results import_bit_shift(const Node& node) {
  if (!node.has("direction")) throw Error("the attribute 'direction' is missing");
  const bool is_left = node.option("direction", {"LEFT", "RIGHT"}) == "LEFT";
  return binary(is_left ? BinaryOp::Shl : BinaryOp::Shr)(node);
}

Results import_where(const Node& node) {
  const Tensor condition = node.input(0);
  const Tensor yes = node.input(1);
  return where(condition, yes, node.input(2));
}

}  // namespace

Table arithmetic_operators() {
  return {
      {"Abs", unary(UnaryOp::Abs)},
      {"Acos", unary(UnaryOp::Acos)},
      {"Acosh", unary(UnaryOp::Acosh)},
      {"Add", binary(BinaryOp::Add)},
      {"And", binary(BinaryOp::And)},
      {"Asin", unary(UnaryOp::Asin)},
      {"Asinh", unary(UnaryOp::Asinh)},
      {"Atan", unary(UnaryOp::Atan)},
      {"Atanh", unary(UnaryOp::Atanh)},
      {"BitShift", import_bit_shift},
      {"BitwiseAnd", binary(BinaryOp::And)},
      {"BitwiseNot", unary(UnaryOp::Not)},
      {"BitwiseOr", binary(BinaryOp::Or)},
      {"BitwiseXor", binary(BinaryOp::Xor)},
      {"Ceil", rounding(UnaryOp::Ceil)},
      {"Clip", import_clip},
      {"Cos", unary(UnaryOp::Cos)},
      {"Cosh", unary(UnaryOp::Cosh)},
      {"Div", binary(BinaryOp::Div)},
      {"Equal", binary(BinaryOp::Eq)},
      {"Erf", import_erf},
      {"Exp", function(ops::gradual_exp)},
      {"Expm1", function(ops::expm1)},
      {"Floor", rounding(UnaryOp::Floor)},
      {"Greater", swapped(BinaryOp::Lt)},
      {"GreaterOrEqual", swapped(BinaryOp::Le)},
      {"IsInf", import_is_inf},
      {"IsNaN", import_is_nan},
      {"Less", binary(BinaryOp::Lt)},
      {"LessOrEqual", binary(BinaryOp::Le)},
      {"Log", unary(UnaryOp::Log)},
      {"Log1p", function(ops::log1p)},
      {"Max", variadic(BinaryOp::Max)},
      {"Mean", import_mean},
      {"Min", variadic(BinaryOp::Min)},
      {"Mod", import_mod},
      {"Mul", binary(BinaryOp::Mul)},
      {"Neg", unary(UnaryOp::Neg)},
      {"Not", unary(UnaryOp::Not)},
      {"Or", binary(BinaryOp::Or)},
      {"Pow", import_pow},
      {"Reciprocal", function([](const Tensor& x) { return 1 / x; })},
      {"Round", rounding(UnaryOp::Round)},
      {"Sign", import_sign},
      {"Sin", unary(UnaryOp::Sin)},
      {"Sinh", unary(UnaryOp::Sinh)},
      {"Sqrt", unary(UnaryOp::Sqrt)},
      {"Sub", binary(BinaryOp::Sub)},
      {"Sum", variadic(BinaryOp::Add)},
      {"Tan", unary(UnaryOp::Tan)},
      {"Where", import_where},
      {"Xor", binary(BinaryOp::Xor)},
  };
}

}  // namespace supple::importer
