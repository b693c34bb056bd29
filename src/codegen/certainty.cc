#include "codegen/certainty.h"

namespace supple::codegen {

using kernel::Expr;

const Certainty::Nodes& Certainty::of(const Expr& root) {
  if (const auto found = known_.find(root.get()); found != known_.end()) return found->second.nodes;
  Nodes nodes;
  collect(root, nodes);
  return known_.emplace(root.get(), Entry{root, std::move(nodes)}).first->second.nodes;
}

Certainty::Nodes Certainty::invariants(const Expr& body, const Dim& symbol) {
  const Nodes& certain = of(body);
  Nodes nodes;
  kernel::visit(body, [&](const Expr& expr) {
    if (certain.contains(expr.get()) && !free_.uses(expr, symbol)) nodes.insert(expr.get());
  });
  return nodes;
}

void Certainty::collect(const Expr& expr, Nodes& nodes) {
  if (!nodes.insert(expr.get()).second) return;
  if (const auto* select = expr.as<kernel::Select>(); select && select->lazy) {
    collect(select->condition, nodes);
    const Nodes& no = of(select->no);
    for (const kernel::ExprNode* node : of(select->yes)) {
      if (no.contains(node)) nodes.insert(node);
    }
  } else if (const auto* bind = expr.as<kernel::Bind>()) {
    collect(bind->value, nodes);
    nodes.merge(invariants(bind->body, bind->symbol));
  } else if (const auto* reduce = expr.as<kernel::Reduce>()) {
    if (reduce->extent.range().min > 0) nodes.merge(invariants(reduce->body, reduce->symbol));
  } else {
    for (const Expr& operand : operands(expr)) collect(operand, nodes);
  }
}

}  // namespace supple::codegen
