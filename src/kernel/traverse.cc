// Walks over expressions and statements, as expr.h and stmt.h declare them.

#include <unordered_map>
#include <unordered_set>

#include "kernel/overloaded.h"
#include "kernel/stmt.h"

namespace supple::kernel {
namespace {

void visit_once(const Expr& expr, const std::function<void(const Expr&)>& visitor,
                std::unordered_set<const ExprNode*>& seen) {
  if (!seen.insert(expr.get()).second) return;
  for (const Expr& operand : operands(expr)) visit_once(operand, visitor, seen);
  visitor(expr);
}

/// Rebuilds through the builders, so that what has become constant folds away.
class Substituter {
 public:
  Substituter(shape::Substitution replacements, const NodeSubstitution& nodes)
      : replacements_(std::move(replacements)), nodes_(nodes) {}

  Expr apply(const Expr& expr) {
    if (const auto found = done_.find(expr.get()); found != done_.end()) return found->second;
    if (const auto found = nodes_.find(expr.get()); found != nodes_.end())
      return apply(found->second);
    Expr result =
        std::visit([&](const auto& node) { return rebuild(expr, node); }, expr.get()->kind);
    done_.emplace(expr.get(), result);
    return result;
  }

 private:
  Dim apply(const Dim& dim) const { return shape::substitute(dim, replacements_); }

  bool operands_stay(const Expr& expr) {
    for (const Expr& operand : operands(expr)) {
      if (apply(operand).get() != operand.get()) return false;
    }
    return true;
  }

  Expr rebuild(const Expr& expr, const Index& node) {
    const Dim value = apply(node.value);
    if (value == node.value) return expr;
    return expr.type() == DType::Bool ? condition(value) : index(value);
  }

  Expr rebuild(const Expr& expr, const Load& node) {
    const Dim position = apply(node.index);
    return position == node.index ? expr : load(node.buffer, position);
  }

  Expr rebuild(const Expr& expr, const Reduce& node) {
    const Dim extent = apply(node.extent);
    if (extent == node.extent) {
      if (operands_stay(expr)) return expr;
      return Expr({expr.type(), Reduce{node.op, node.symbol, extent, apply(node.body)}});
    }
    // An index knows its extent, so a new extent needs a new index. Reductions that shared the
    // old one, and so may share nodes, share the new one.
    const Dim fresh = extent.constant() == 1 ? Dim(0) : Dim::index(node.symbol.name(), extent);
    const Dim symbol = replacements_.try_emplace(node.symbol, fresh).first->second;
    const Expr body = apply(node.body);
    return symbol.is_symbol() ? Expr({expr.type(), Reduce{node.op, symbol, extent, body}}) : body;
  }

  template <typename Node>
  Expr rebuild(const Expr& expr, const Node& node) {
    if (operands_stay(expr)) return expr;
    const Overloaded build{
        [&](const Unary& n) { return unary(n.op, apply(n.x)); },
        [&](const Binary& n) { return binary(n.op, apply(n.a), apply(n.b)); },
        [&](const MulAdd& n) { return mul_add(apply(n.a), apply(n.b), apply(n.c)); },
        [&](const Dot& n) {
          return dot(n.part, apply(n.a), apply(n.b), apply(n.c), n.has_small_pairs);
        },
        [&](const Select& n) {
          return (n.lazy ? select : blend)(apply(n.condition), apply(n.yes), apply(n.no));
        },
        [&](const Cast& n) { return cast(apply(n.x), expr.type()); },
        [&](const Bitcast& n) { return bitcast(apply(n.x), expr.type()); },
        [&](const Bind& n) { return kernel::bind(n.symbol, apply(n.value), apply(n.body)); },
        [&](const Fail& n) {
          std::vector<Expr> values = n.values;
          for (Expr& value : values) value = apply(value);
          return fail(expr.type(), n.check, std::move(values));
        },
        [&](const auto& /*leaf*/) { return expr; }};
    return build(node);
  }

  shape::Substitution replacements_;
  const NodeSubstitution& nodes_;
  std::unordered_map<const ExprNode*, Expr> done_;
};

}  // namespace

std::vector<Expr> operands(const Expr& expr) {
  using List = std::vector<Expr>;
  return std::visit(
      Overloaded{
          [](const Unary& n) { return List{n.x}; }, [](const Binary& n) { return List{n.a, n.b}; },
          [](const MulAdd& n) { return List{n.a, n.b, n.c}; },
          [](const Dot& n) { return List{n.a, n.b, n.c}; },
          [](const Select& n) { return List{n.condition, n.yes, n.no}; },
          [](const Cast& n) { return List{n.x}; }, [](const Bitcast& n) { return List{n.x}; },
          [](const Bind& n) { return List{n.value, n.body}; },
          [](const Reduce& n) { return List{n.body}; }, [](const Fail& n) { return n.values; },
          [](const auto& /*leaf*/) { return List{}; }},
      expr.get()->kind);
}

void visit(const Expr& root, const std::function<void(const Expr&)>& visitor) {
  std::unordered_set<const ExprNode*> seen;
  visit_once(root, visitor, seen);
}

Expr substitute(const Expr& root, const shape::Substitution& replacements,
                const NodeSubstitution& nodes) {
  return replacements.empty() && nodes.empty() ? root
                                               : Substituter(replacements, nodes).apply(root);
}

void visit(const Body& body, const std::function<void(const Stmt&)>& visitor) {
  for (const Stmt& stmt : body) {
    visitor(stmt);
    std::visit(
        [&](const auto& node) {
          if constexpr (requires { node.body; }) kernel::visit(node.body, visitor);
          if constexpr (requires { node.yes; }) {
            kernel::visit(node.yes, visitor);
            kernel::visit(node.no, visitor);
          }
        },
        stmt.kind);
  }
}

Expr evaluated_by(const Stmt& stmt) {
  return std::visit(Overloaded{[](const If& node) { return node.condition; },
                               [](const auto& node) {
                                 if constexpr (requires { node.value; }) return node.value;
                                 return Expr();
                               }},
                    stmt.kind);
}

}  // namespace supple::kernel
