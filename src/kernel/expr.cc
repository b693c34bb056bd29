#include "kernel/expr.h"

#include <dmlc/logging.h>

#include <limits>

#include "kernel/scalar.h"

namespace supple::kernel {
namespace {

Expr make(DType type, decltype(ExprNode::kind) kind) { return Expr({type, std::move(kind)}); }

bool accepts(UnaryOp op, DType type) {
  if (type != compute_type(type)) return false;
  if (op == UnaryOp::Neg || op == UnaryOp::Abs) return true;
  return (op == UnaryOp::Not) != is_float(type);
}

bool accepts(BinaryOp op, DType type) {
  if (type != compute_type(type)) return false;
  switch (op) {
    case BinaryOp::Pow:
      return is_float(type);
    case BinaryOp::And:
    case BinaryOp::Or:
    case BinaryOp::Xor:
      return !is_float(type);
    case BinaryOp::Shl:
    case BinaryOp::Shr:
      return is_integer(type);
    case BinaryOp::Div:
    case BinaryOp::Rem:
      return type != DType::Bool;
    default:
      return true;
  }
}

Expr make_select(const Expr& condition, const Expr& yes, const Expr& no, bool lazy) {
  CHECK_EQ(condition.type(), DType::Bool);
  CHECK_EQ(yes.type(), no.type());
  if (const auto* known = condition.as<Const>()) return std::get<int64_t>(known->value) ? yes : no;
  return make(yes.type(), Select{condition, yes, no, lazy});
}

}  // namespace

Expr::Expr(ExprNode node) : node_(std::make_shared<const ExprNode>(std::move(node))) {}

Buffer make_buffer(std::string name, DType type, Space space) {
  if (type == DType::String) type = compute_type(type);
  return std::make_shared<const BufferNode>(BufferNode{std::move(name), type, space});
}

Expr constant(DType type, Scalar value) { return make(type, Const{convert(value, type)}); }

Expr identity(BinaryOp op, DType type) {
  constexpr double kInfinity = std::numeric_limits<double>::infinity();
  switch (op) {
    case BinaryOp::Add:
    case BinaryOp::Or:
      return constant(type, 0);
    case BinaryOp::Mul:
      return constant(type, 1);
    case BinaryOp::And:
      return constant(type, -1);
    case BinaryOp::Min:
      return constant(type, kInfinity);
    default:
      CHECK(op == BinaryOp::Max) << name_of(op) << " has no identity";
      return constant(type, type == DType::Bool ? 0 : -kInfinity);
  }
}

Expr index(const Dim& value) {
  if (const auto known = value.constant()) return constant(DType::I64, *known);
  return make(DType::I64, Index{value});
}

Expr condition(const Dim& value) {
  if (const auto known = value.constant()) return constant(DType::Bool, *known);
  return make(DType::Bool, Index{value});
}

Expr load(const Buffer& buffer, const Dim& index) {
  return make(buffer->type, Load{buffer, index});
}

Expr read(const Variable& variable) { return make(variable->type, Read{variable}); }

Expr unary(UnaryOp op, const Expr& x) {
  CHECK(accepts(op, x.type())) << name_of(op) << " of " << x.type();
  return make(x.type(), Unary{op, x});
}

Expr binary(BinaryOp op, const Expr& a, const Expr& b) {
  CHECK(a.type() == b.type() && accepts(op, a.type()))
      << name_of(op) << " of " << a.type() << " and " << b.type();
  return make(is_comparison(op) ? DType::Bool : a.type(), Binary{op, a, b});
}

Expr mul_add(const Expr& a, const Expr& b, const Expr& c) {
  CHECK(a.type() == b.type() && a.type() == c.type() && accepts(BinaryOp::Mul, a.type()))
      << "mul_add of " << a.type() << ", " << b.type() << " and " << c.type();
  return make(a.type(), MulAdd{a, b, c});
}

Expr dot(DType part, const Expr& a, const Expr& b, const Expr& c, bool has_small_pairs) {
  const DType sums = is_float(part) ? DType::F32 : DType::I32;
  const bool has_bytes = is_integer(part) && size_of(b.type()) * size_of(part) == size_of(sums);
  CHECK(a.type() == DType::I32 && c.type() == sums && is_integer(b.type()) &&
        (has_bytes || b.type() == DType::I32))
      << "dot of " << part << " in " << a.type() << ", " << b.type() << " and " << c.type();
  return make(sums, Dot{part, a, b, c, has_small_pairs});
}

Expr select(const Expr& condition, const Expr& yes, const Expr& no) {
  return make_select(condition, yes, no, true);
}

Expr blend(const Expr& condition, const Expr& yes, const Expr& no) {
  return make_select(condition, yes, no, false);
}

Expr cast(const Expr& x, DType type) {
  if (x.type() == type) return x;
  if (const auto* known = x.as<Const>()) {
    return make(type, Const{convert(known->value, x.type(), type)});
  }
  return make(type, Cast{x});
}

Expr bitcast(const Expr& x, DType type) {
  CHECK(size_of(x.type()) == size_of(type)) << "bitcast from " << x.type() << " to " << type;
  return x.type() == type ? x : make(type, Bitcast{x});
}

Expr bind(const Dim& symbol, const Expr& value, const Expr& body) {
  CHECK(symbol.is_symbol()) << symbol;
  CHECK_EQ(value.type(), DType::I64);
  return make(body.type(), Bind{symbol, value, body});
}

Expr reduce(BinaryOp op, const Dim& extent, const std::function<Expr(const Dim&)>& body) {
  if (extent.constant() == 1) return body(0);
  const Dim symbol = Dim::index("r", extent);
  const Expr term = body(symbol);
  CHECK(accepts(op, term.type())) << "reduce " << name_of(op) << " of " << term.type();
  return make(term.type(), Reduce{op, symbol, extent, term});
}

Expr across_lanes(BinaryOp op, const Variable& variable) {
  CHECK(accepts(op, variable->type)) << name_of(op) << " across lanes of " << variable->type;
  return make(variable->type, AcrossLanes{op, variable});
}

Expr shuffle(const Variable& a, const Variable& b, std::vector<int> order) {
  CHECK(a->type == b->type && a->lanes == b->lanes && a->lanes == std::ssize(order));
  return make(a->type, Shuffle{a, b, std::move(order)});
}

Expr fail(DType type, int check, std::vector<Expr> values) {
  for (const Expr& value : values) CHECK_EQ(value.type(), DType::I64);
  return make(type, Fail{check, std::move(values)});
}

Expr threads() { return make(DType::I64, Threads{}); }

Expr operator+(const Expr& a, const Expr& b) { return binary(BinaryOp::Add, a, b); }
Expr operator-(const Expr& a, const Expr& b) { return binary(BinaryOp::Sub, a, b); }
Expr operator*(const Expr& a, const Expr& b) { return binary(BinaryOp::Mul, a, b); }
Expr operator/(const Expr& a, const Expr& b) { return binary(BinaryOp::Div, a, b); }
Expr operator+(const Expr& a, double b) { return a + constant(a.type(), b); }
Expr operator-(const Expr& a, double b) { return a - constant(a.type(), b); }
Expr operator*(const Expr& a, double b) { return a * constant(a.type(), b); }

}  // namespace supple::kernel
