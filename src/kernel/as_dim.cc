// Translates integer expressions to symbolic integers, as expr.h declares it.

#include <unordered_map>

#include "kernel/expr.h"

namespace supple::kernel {
namespace {

using MaybeDim = std::optional<Dim>;

constexpr int64_t kMaxUnrolledTerms = 256;

MaybeDim combine(BinaryOp op, DType type, const Dim& a, const Dim& b) {
  const bool boolean = type == DType::Bool;
  switch (op) {
    case BinaryOp::Add:
      return boolean ? either(a, b) : a + b;
    case BinaryOp::Sub:
      return boolean ? ne(a, b) : a - b;
    case BinaryOp::Mul:
      return a * b;
    case BinaryOp::Div:
      return trunc_div(a, b);
    case BinaryOp::Rem:
      return shape::select(eq(b, 0), 0, a - b * trunc_div(a, b));
    case BinaryOp::Min:
      return min(a, b);
    case BinaryOp::Max:
      return max(a, b);
    case BinaryOp::And:
      return boolean ? MaybeDim(both(a, b)) : std::nullopt;
    case BinaryOp::Or:
      return boolean ? MaybeDim(either(a, b)) : std::nullopt;
    case BinaryOp::Xor:
      return boolean ? MaybeDim(ne(a, b)) : std::nullopt;
    case BinaryOp::Eq:
      return eq(a, b);
    case BinaryOp::Lt:
      return lt(a, b);
    case BinaryOp::Le:
      return le(a, b);
    default:
      return std::nullopt;
  }
}

class Translator {
 public:
  MaybeDim translate(const Expr& expr) {
    const DType type = expr.type();
    if (type != DType::I64 && type != DType::I32 && type != DType::Bool) return std::nullopt;
    if (const auto found = done_.find(expr.get()); found != done_.end()) return found->second;
    MaybeDim result;
    try {
      result = std::visit([&](const auto& node) { return of(node, type); }, expr.get()->kind);
    } catch (const shape::Overflow&) {
      result = std::nullopt;  // The kernel wraps around where a Dim cannot.
    }
    done_.emplace(expr.get(), result);
    return result;
  }

 private:
  static MaybeDim of(const Const& node, DType /*type*/) { return std::get<int64_t>(node.value); }
  static MaybeDim of(const Index& node, DType /*type*/) { return node.value; }

  MaybeDim of(const Unary& node, DType type) {
    const MaybeDim x = translate(node.x);
    if (!x) return std::nullopt;
    if (type == DType::Bool) return node.op == UnaryOp::Not ? negate(*x) : *x;
    if (node.op == UnaryOp::Neg) return -*x;
    return node.op == UnaryOp::Abs ? max(*x, -*x) : -*x - 1;
  }

  MaybeDim of(const Binary& node, DType /*type*/) {
    const MaybeDim a = translate(node.a);
    const MaybeDim b = translate(node.b);
    return a && b ? combine(node.op, node.a.type(), *a, *b) : std::nullopt;
  }

  MaybeDim of(const MulAdd& node, DType type) {
    const MaybeDim a = translate(node.a);
    const MaybeDim b = translate(node.b);
    const MaybeDim c = translate(node.c);
    return a && b && c ? combine(BinaryOp::Add, type, *a * *b, *c) : std::nullopt;
  }

  MaybeDim of(const Select& node, DType /*type*/) {
    const MaybeDim chosen = translate(node.condition);
    if (!chosen) return std::nullopt;
    if (const auto known = chosen->constant()) return translate(*known ? node.yes : node.no);
    const MaybeDim yes = translate(node.yes);
    const MaybeDim no = translate(node.no);
    return yes && no ? MaybeDim(shape::select(*chosen, *yes, *no)) : std::nullopt;
  }

  MaybeDim of(const Cast& node, DType type) {
    MaybeDim x = translate(node.x);
    if (x && type == DType::Bool) return ne(*x, 0);
    // A constant is the one case where wrapping around can be seen.
    if (const auto known = x ? x->constant() : std::nullopt; known && type == DType::I32) {
      return static_cast<int32_t>(*known);
    }
    return x;
  }

  MaybeDim of(const Bind& node, DType /*type*/) {
    const MaybeDim value = translate(node.value);
    return value ? as_dim(substitute(node.body, {{node.symbol, *value}})) : std::nullopt;
  }

  static MaybeDim of(const Reduce& node, DType type) {
    const auto extent = node.extent.constant();
    if (!extent || *extent > kMaxUnrolledTerms) return std::nullopt;
    MaybeDim total = *extent > 0 ? std::nullopt : as_dim(identity(node.op, type));
    for (int64_t i = 0; i < *extent; ++i) {
      const MaybeDim term = as_dim(substitute(node.body, {{node.symbol, i}}));
      total = term && total ? combine(node.op, type, *total, *term) : term;
      if (!total) break;
    }
    return total;
  }

  template <typename Node>
  static MaybeDim of(const Node& /*node*/, DType /*type*/) {
    return std::nullopt;
  }

  std::unordered_map<const ExprNode*, MaybeDim> done_;
};

}  // namespace

std::optional<Dim> as_dim(const Expr& expr) { return Translator().translate(expr); }

}  // namespace supple::kernel
