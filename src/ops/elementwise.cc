// Operators that work on one position of each operand.

#include <algorithm>
#include <cmath>

#include "kernel/approximate.h"
#include "ops/family.h"
#include "ops/functions.h"

namespace supple::ops {
namespace {

/// The element types that an operator takes.
enum class Takes : uint8_t { Anything, Numbers, Floats, Bits };

template <typename Op>
struct Row {
  Op op;
  const char* name;
  Takes takes;
  int cost;
};

using enum Takes;
using enum UnaryOp;
using enum BinaryOp;

constexpr auto kUnary = std::to_array<Row<UnaryOp>>({
    {Neg, "neg", Numbers, 1},      {Abs, "abs", Numbers, 1},      {Not, "not", Bits, 1},
    {Floor, "floor", Floats, 1},   {Ceil, "ceil", Floats, 1},     {Round, "round", Floats, 1},
    {Sqrt, "sqrt", Floats, 8},     {Exp, "exp", Floats, 12},      {Log, "log", Floats, 20},
    {Erf, "erf", Floats, 20},      {Tanh, "tanh", Floats, 20},    {Sigmoid, "sigmoid", Floats, 20},
    {Sin, "sin", Floats, 25},      {Cos, "cos", Floats, 25},      {Tan, "tan", Floats, 200},
    {Asin, "asin", Floats, 200},   {Acos, "acos", Floats, 200},   {Atan, "atan", Floats, 200},
    {Sinh, "sinh", Floats, 200},   {Cosh, "cosh", Floats, 200},   {Asinh, "asinh", Floats, 200},
    {Acosh, "acosh", Floats, 200}, {Atanh, "atanh", Floats, 200},
});

using Formula = Expr (*)(const Expr&);

constexpr auto kFormulas = std::to_array<Row<Formula>>({
    {kernel::expm1, "expm1", Floats, 24},
    {kernel::log1p, "log1p", Floats, 32},
    {kernel::gelu, "gelu", Floats, 24},
});

constexpr auto kBinary = std::to_array<Row<BinaryOp>>({
    {Add, "add", Numbers, 1},
    {Sub, "sub", Numbers, 1},
    {Mul, "mul", Numbers, 1},
    {Div, "div", Numbers, 8},
    {Rem, "rem", Numbers, 40},
    {Pow, "pow", Floats, 50},
    {Min, "min", Numbers, 1},
    {Max, "max", Numbers, 1},
    {And, "and", Bits, 1},
    {Or, "or", Bits, 1},
    {Xor, "xor", Bits, 1},
    {Shl, "shift_left", Bits, 1},
    {Shr, "shift_right", Bits, 1},
    {Eq, "equal", Anything, 1},
    {Lt, "less", Numbers, 1},
    {Le, "less_equal", Numbers, 1},
});

void expect_takes(Takes takes, DType type) {
  const bool is_taken = takes == Anything || (takes == Numbers && type != DType::Bool) ||
                        (takes == Floats && is_float(type)) || (takes == Bits && !is_float(type));
  if (!is_taken) throw Error(str("it does not take ", type));
}

InferredShape broadcast_all(Types operands, DType type) {
  InferredShape inferred{{type, operands[0].shape}};
  for (const ir::TensorType& operand : operands.subspan(1)) {
    inferred.result.shape =
        broadcast_with_checks(inferred.result.shape, operand.shape, inferred.checks);
  }
  return inferred;
}

Expr compute(UnaryOp op, const Attributes& attributes, const Expr& x) {
  const bool is_gradual = op == Exp && attributes.contains("underflow");
  return is_gradual ? kernel::gradual_exp(x) : kernel::unary(op, x);
}

Expr compute(Formula formula, const Attributes&, const Expr& x) { return formula(x); }

template <typename Op>
Definition define_unary(const Row<Op>& row) {
  Definition op{{row.name}, Fusion::Elementwise};
  op.shape_function = [row](Types operands, const Attributes&) {
    expect_operands(operands, 1);
    expect_takes(row.takes, operands[0].dtype);
    return InferredShape{operands[0]};
  };
  op.element = [row](const Use& use, const Shape& index) {
    return compute(row.op, use.attributes, use.read(0, index));
  };
  op.cost = row.cost;
  return op;
}

Definition define_binary(const Row<BinaryOp>& row) {
  Definition op{{row.name}, Fusion::Elementwise};
  op.shape_function = [row](Types operands, const Attributes&) {
    expect_operands(operands, 2);
    expect_same_dtype(operands);
    expect_takes(row.takes, operands[0].dtype);
    const bool compares = row.op == Eq || row.op == Lt || row.op == Le;
    return broadcast_all(operands, compares ? DType::Bool : operands[0].dtype);
  };
  const bool divides = row.op == Div || row.op == Rem;
  op.element = [row, divides](const Use& use, const Shape& index) {
    const Expr b = use.broadcast(1, index);
    Expr value = kernel::binary(row.op, use.broadcast(0, index), b);
    if (!divides || is_float(b.type())) return value;
    const auto known = as_dim(b);
    if (known && prove(ne(*known, 0))) return value;
    return select(kernel::binary(Eq, b, kernel::constant(b.type(), 0)),
                  kernel::fail(b.type(), use.check, {}), value);
  };
  if (divides) op.failure = "integer division by zero";
  op.cost = row.cost;
  return op;
}

Definition define_where() {
  Definition op{{"where"}, Fusion::Elementwise};
  op.shape_function = [](Types operands, const Attributes&) {
    expect_operands(operands, 3);
    expect(operands[0].dtype == DType::Bool,
           ir::message("the condition must be bool, but is ", operands[0].dtype));
    expect_same_dtype(operands.subspan(1));
    return broadcast_all(operands, operands[1].dtype);
  };
  op.element = [](const Use& use, const Shape& index) {
    return blend(use.broadcast(0, index), use.broadcast(1, index), use.broadcast(2, index));
  };
  return op;
}

Definition define_conversion(bool keeps_bits) {
  Definition op{{keeps_bits ? "bitcast" : "cast"}, Fusion::Elementwise};
  op.shape_function = [keeps_bits](Types operands, const Attributes& attributes) {
    expect_operands(operands, 1);
    const DType type = attributes.dtype("dtype");
    expect(!keeps_bits || info(type).bits == info(operands[0].dtype).bits,
           ir::message(type, " and ", operands[0].dtype, " differ in width"));
    return InferredShape{{type, operands[0].shape}};
  };
  op.element = [keeps_bits](const Use& use, const Shape& index) {
    const DType type = use.result.dtype;
    const Expr x = use.read(0, index);
    const Expr converted =
        keeps_bits ? bitcast(cast(x, use.operands[0].dtype), type) : cast(x, type);
    return cast(converted, compute_type(type));
  };
  return op;
}

/// A cast to float16 that fails where it would make a finite value infinite.
Definition define_to_half() {
  Definition op{{"to_half"}, Fusion::Elementwise};
  op.is_lowered = true;
  op.shape_function = [](Types operands, const Attributes&) {
    expect_operands(operands, 1);
    expect(operands[0].dtype == DType::F32, ir::message("it does not take ", operands[0].dtype));
    return InferredShape{{DType::F16, operands[0].shape}};
  };
  op.element = [](const Use& use, const Shape& index) {
    constexpr double kRoundsToInfinity = 65520;
    const Expr x = use.read(0, index);
    const Expr size = kernel::unary(Abs, x);
    const Expr overflows = kernel::binary(
        And, kernel::binary(Le, kernel::constant(DType::F32, kRoundsToInfinity), size),
        kernel::binary(Lt, size, kernel::constant(DType::F32, HUGE_VAL)));
    const Expr checked = select(overflows, kernel::fail(DType::F32, use.check, {}), x);
    return cast(cast(checked, DType::F16), DType::F32);
  };
  op.failure = "a value is too large for the precision float16; tf32 has the range of float32";
  op.cost = 4;
  return op;
}

/// The way back. Unlike a cast it is free, so each kernel that reads it widens for itself.
Definition define_from_half() {
  Definition op{{"from_half"}, Fusion::Elementwise};
  op.is_lowered = true;
  op.shape_function = [](Types operands, const Attributes&) {
    expect_operands(operands, 1);
    expect(operands[0].dtype == DType::F16, ir::message("it does not take ", operands[0].dtype));
    return InferredShape{{DType::F32, operands[0].shape}};
  };
  op.element = [](const Use& use, const Shape& index) { return use.read(0, index); };
  op.cost = 0;
  return op;
}

Attributes to_dtype(DType type) { return {{"dtype", std::string(info(type).ir_name)}}; }

}  // namespace

void define_elementwise(Definitions& all) {
  for (const auto& row : kUnary) all.push_back(define_unary(row));
  for (const auto& row : kFormulas) all.push_back(define_unary(row));
  for (const auto& row : kBinary) all.push_back(define_binary(row));
  all.insert(all.end(), {define_where(), define_conversion(false), define_conversion(true),
                         define_to_half(), define_from_half()});
}

std::string operator_name(BinaryOp op) {
  return std::ranges::find(kBinary, op, &Row<BinaryOp>::op)->name;
}

BinaryOp combiner_named(std::string_view name) {
  for (const BinaryOp op : {Add, Mul, Min, Max, And, Or}) {
    if (operator_name(op) == name) return op;
  }
  throw Error(str("cannot combine elements by '", name, "'"));
}

Tensor unary(UnaryOp op, const Tensor& x) {
  return make(std::ranges::find(kUnary, op, &Row<UnaryOp>::op)->name, {x});
}

Tensor gradual_exp(const Tensor& x) { return make("exp", {x}, {{"underflow", "gradual"}}); }
Tensor expm1(const Tensor& x) { return make("expm1", {x}); }
Tensor log1p(const Tensor& x) { return make("log1p", {x}); }
Tensor gelu(const Tensor& x) { return make("gelu", {x}); }

Tensor binary(BinaryOp op, const Tensor& a, const Tensor& b) {
  return make(operator_name(op), {a, b});
}

Tensor where(const Tensor& condition, const Tensor& yes, const Tensor& no) {
  return make("where", {condition, yes, no});
}

Tensor cast(const Tensor& x, DType type) { return make("cast", {x}, to_dtype(type)); }
Tensor bitcast(const Tensor& x, DType type) { return make("bitcast", {x}, to_dtype(type)); }

Tensor Operand::beside(const Tensor& other) const {
  const auto* tensor = std::get_if<Tensor>(&value_);
  return tensor ? *tensor : like(other, std::get<double>(value_));
}

Tensor operator+(const Tensor& a, const Operand& b) { return binary(Add, a, b.beside(a)); }
Tensor operator-(const Tensor& a, const Operand& b) { return binary(Sub, a, b.beside(a)); }
Tensor operator*(const Tensor& a, const Operand& b) { return binary(Mul, a, b.beside(a)); }
Tensor operator/(const Tensor& a, const Operand& b) { return binary(Div, a, b.beside(a)); }
Tensor operator+(double a, const Tensor& b) { return binary(Add, b, like(b, a)); }
Tensor operator-(double a, const Tensor& b) { return binary(Sub, like(b, a), b); }
Tensor operator*(double a, const Tensor& b) { return binary(Mul, b, like(b, a)); }
Tensor operator/(double a, const Tensor& b) { return binary(Div, like(b, a), b); }
Tensor operator-(const Tensor& x) { return unary(Neg, x); }
Tensor operator<(const Tensor& a, const Operand& b) { return binary(Lt, a, b.beside(a)); }
Tensor operator<=(const Tensor& a, const Operand& b) { return binary(Le, a, b.beside(a)); }
Tensor operator>(const Tensor& a, const Operand& b) { return binary(Lt, b.beside(a), a); }
Tensor operator>=(const Tensor& a, const Operand& b) { return binary(Le, b.beside(a), a); }
Tensor operator&(const Tensor& a, const Tensor& b) { return binary(And, a, b); }
Tensor operator|(const Tensor& a, const Tensor& b) { return binary(Or, a, b); }
Tensor operator!(const Tensor& x) { return unary(Not, x); }
Tensor equal(const Tensor& a, const Operand& b) { return binary(Eq, a, b.beside(a)); }
Tensor min(const Tensor& a, const Operand& b) { return binary(Min, a, b.beside(a)); }
Tensor max(const Tensor& a, const Operand& b) { return binary(Max, a, b.beside(a)); }

Tensor clamp(const Tensor& x, const Operand& low, const Operand& high) {
  return min(max(x, low), high);
}

Tensor floor_mod(const Tensor& a, const Operand& b) {
  const Tensor divisor = b.beside(a);
  Tensor rest = binary(Rem, a, divisor);
  if (is_unsigned(a.dtype())) return rest;
  const Tensor signs_differ = where(divisor < 0, rest > 0, rest < 0);
  if (is_float(a.dtype())) {
    rest = where(equal(rest, 0), where(divisor < 0, like(a, -0.0), like(a, 0)), rest);
  }
  return where(signs_differ, rest + divisor, rest);
}

}  // namespace supple::ops
