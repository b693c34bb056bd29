// Operators that work on one position of each operand.

#include <algorithm>
#include <cmath>

#include "kernel/approximate.h"
#include "ops/family.h"
#include "ops/functions.h"

namespace supple::ops {
namespace {

/// The element types that an operator takes.
enum class Takes : uint8_t { Anything, Numbers, Floats, Integers, Bits };

template <typename Operation>
struct Row {
  Operation op;
  Op<> handle;
  Takes takes;
  int cost;
};

using enum Takes;
using enum UnaryOp;
using enum BinaryOp;

constexpr auto kUnary = std::to_array<Row<UnaryOp>>({
    {Neg, kNeg, Numbers, 1},     {Abs, kAbs, Numbers, 1},         {Not, kNot, Bits, 1},
    {Floor, kFloor, Floats, 1},  {Ceil, kCeil, Floats, 1},        {Round, kRound, Floats, 1},
    {Sqrt, kSqrt, Floats, 8},    {Log, kLog, Floats, 20},         {Erf, kErf, Floats, 20},
    {Tanh, kTanh, Floats, 20},   {Sigmoid, kSigmoid, Floats, 20}, {Sin, kSin, Floats, 25},
    {Cos, kCos, Floats, 25},     {Tan, kTan, Floats, 60},         {Asin, kAsin, Floats, 24},
    {Acos, kAcos, Floats, 24},   {Atan, kAtan, Floats, 24},       {Sinh, kSinh, Floats, 50},
    {Cosh, kCosh, Floats, 50},   {Asinh, kAsinh, Floats, 60},     {Acosh, kAcosh, Floats, 60},
    {Atanh, kAtanh, Floats, 50},
});

using Formula = Expr (*)(const Expr&);

constexpr auto kFormulas = std::to_array<Row<Formula>>({
    {kernel::expm1, kExpm1, Floats, 24},
    {kernel::log1p, kLog1p, Floats, 32},
    {kernel::gelu, kGelu, Floats, 24},
});

constexpr auto kBinary = std::to_array<Row<BinaryOp>>({
    {Add, kAdd, Numbers, 1},
    {Sub, kSub, Numbers, 1},
    {Mul, kMul, Numbers, 1},
    {Div, kDiv, Numbers, 8},
    {Rem, kRem, Numbers, 40},
    {Pow, kPow, Floats, 50},
    {Min, kMin, Numbers, 1},
    {Max, kMax, Numbers, 1},
    {And, kAnd, Bits, 1},
    {Or, kOr, Bits, 1},
    {Xor, kXor, Bits, 1},
    {Shl, kShiftLeft, Integers, 1},
    {Shr, kShiftRight, Integers, 1},
    {Eq, kEqual, Anything, 1},
    {Lt, kLess, Numbers, 1},
    {Le, kLessEqual, Numbers, 1},
});

void expect_takes(Takes takes, DType type) {
  const bool is_taken =
      takes == Anything || (takes == Numbers && (is_float(type) || is_integer(type))) ||
      (takes == Floats && is_float(type)) || (takes == Integers && is_integer(type)) ||
      (takes == Bits && (is_integer(type) || type == DType::Bool));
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

Expr compute(UnaryOp op, const Expr& x) { return kernel::unary(op, x); }
Expr compute(Formula formula, const Expr& x) { return formula(x); }

InferredShape unary_shape(Types operands, Takes takes) {
  expect_operands(operands, 1);
  expect_takes(takes, operands[0].dtype);
  return {operands[0]};
}

template <typename Operation>
Definition define_unary(const Row<Operation>& row) {
  Definition op = define(row.handle, Fusion::Elementwise, [row](Types operands, NoAttributes) {
    return unary_shape(operands, row.takes);
  });
  op.element = [row](const Use& use, const Shape& index) {
    return compute(row.op, use.read(0, index));
  };
  op.cost = row.cost;
  return op;
}

Definition define_exp() {
  Definition op = define(kExp, Fusion::Elementwise, [](Types operands, ExpAttributes) {
    return unary_shape(operands, Floats);
  });
  op.element = [](const Use& use, const Shape& index) {
    const Expr x = use.read(0, index);
    return kExp.decode(use.attributes).underflows_gradually ? kernel::gradual_exp(x)
                                                            : compute(Exp, x);
  };
  op.cost = 12;
  return op;
}

Definition define_binary(const Row<BinaryOp>& row) {
  Definition op = define(row.handle, Fusion::Elementwise, [row](Types operands, NoAttributes) {
    expect_operands(operands, 2);
    expect_same_dtype(operands);
    expect_takes(row.takes, operands[0].dtype);
    const bool compares = row.op == Eq || row.op == Lt || row.op == Le;
    return broadcast_all(operands, compares ? DType::Bool : operands[0].dtype);
  });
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
  Definition op = define(kWhere, Fusion::Elementwise, [](Types operands, NoAttributes) {
    expect_operands(operands, 3);
    expect(operands[0].dtype == DType::Bool,
           ir::message("the condition must be bool, but is ", operands[0].dtype));
    expect_same_dtype(operands.subspan(1));
    return broadcast_all(operands, operands[1].dtype);
  });
  op.element = [](const Use& use, const Shape& index) {
    return blend(use.broadcast(0, index), use.broadcast(1, index), use.broadcast(2, index));
  };
  return op;
}

Definition define_conversion(bool keeps_bits) {
  Definition op =
      define(keeps_bits ? kBitcast : kCast, Fusion::Elementwise,
             [keeps_bits](Types operands, CastAttributes given) {
               expect_operands(operands, 1);
               const DType type = given.dtype;
               // Only its bits show which number a string has, and no number becomes a string.
               const bool reads_string = operands[0].dtype == DType::String;
               expect(type == DType::String ? reads_string : keeps_bits || !reads_string,
                      ir::message("it does not convert ", operands[0].dtype, " to ", type));
               expect(!keeps_bits || info(type).bits == info(operands[0].dtype).bits,
                      ir::message(type, " and ", operands[0].dtype, " differ in width"));
               return InferredShape{{type, operands[0].shape}};
             });
  op.element = [keeps_bits](const Use& use, const Shape& index) {
    const DType type = use.result.dtype;
    const DType from = use.operands[0].dtype;
    const Expr x = use.read(0, index);
    const Expr converted =
        keeps_bits ? bitcast(from == DType::String ? x : cast(x, from), type) : cast(x, type);
    return cast(converted, compute_type(type));
  };
  return op;
}

/// table[x], for bytes and a table of 256 bytes.
Definition define_lookup() {
  Definition op = define(kLookup, Fusion::Elementwise, [](Types operands, NoAttributes) {
    expect_operands(operands, 2);
    expect(operands[0].dtype == DType::U8 && !operands[0].shape.empty() &&
               operands[1].shape == Shape{256} && size_of(operands[1].dtype) == 1,
           ir::message("it takes a tensor of uint8 and a table of 256 bytes"));
    return InferredShape{{operands[1].dtype, operands[0].shape}};
  });
  op.is_lowered = true;
  op.element = [](const Use& use, const Shape& index) {
    const Dim entry = Dim::symbol("entry", {0, UINT8_MAX});
    return kernel::bind(entry, cast(use.read(0, index), DType::I64), use.read(1, {entry}));
  };
  op.cost = 12;
  return op;
}

/// A cast to float16 that fails where it would make a finite value infinite.
Definition define_to_half() {
  Definition op = define(kToHalf, Fusion::Elementwise, [](Types operands, NoAttributes) {
    expect_operands(operands, 1);
    expect(operands[0].dtype == DType::F32, ir::message("it does not take ", operands[0].dtype));
    return InferredShape{{DType::F16, operands[0].shape}};
  });
  op.is_lowered = true;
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
  Definition op = define(kFromHalf, Fusion::Elementwise, [](Types operands, NoAttributes) {
    expect_operands(operands, 1);
    expect(operands[0].dtype == DType::F16, ir::message("it does not take ", operands[0].dtype));
    return InferredShape{{DType::F32, operands[0].shape}};
  });
  op.is_lowered = true;
  op.element = [](const Use& use, const Shape& index) { return use.read(0, index); };
  op.cost = 0;
  return op;
}

}  // namespace

void define_elementwise(Definitions& all) {
  for (const auto& row : kUnary) all.push_back(define_unary(row));
  for (const auto& row : kFormulas) all.push_back(define_unary(row));
  for (const auto& row : kBinary) all.push_back(define_binary(row));
  all.insert(all.end(),
             {define_exp(), define_where(), define_conversion(false), define_conversion(true),
              define_to_half(), define_from_half(), define_lookup()});
}

Op<> operator_for(BinaryOp op) {
  return std::ranges::find(kBinary, op, &Row<BinaryOp>::op)->handle;
}

Tensor unary(UnaryOp op, const Tensor& x) {
  if (op == Exp) return make(kExp, {x});
  return make(std::ranges::find(kUnary, op, &Row<UnaryOp>::op)->handle, {x});
}

Tensor gradual_exp(const Tensor& x) { return make(kExp, {x}, {.underflows_gradually = true}); }
Tensor expm1(const Tensor& x) { return make(kExpm1, {x}); }
Tensor log1p(const Tensor& x) { return make(kLog1p, {x}); }
Tensor gelu(const Tensor& x) { return make(kGelu, {x}); }

Tensor binary(BinaryOp op, const Tensor& a, const Tensor& b) {
  return make(operator_for(op), {a, b});
}

Tensor where(const Tensor& condition, const Tensor& yes, const Tensor& no) {
  return make(kWhere, {condition, yes, no});
}

Tensor cast(const Tensor& x, DType type) { return make(kCast, {x}, {type}); }
Tensor bitcast(const Tensor& x, DType type) { return make(kBitcast, {x}, {type}); }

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
