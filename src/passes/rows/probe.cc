#include "passes/rows/probe.h"

#include <algorithm>

#include "kernel/arithmetic.h"
#include "kernel/scalar.h"
#include "ops/definition.h"

namespace supple::passes {
namespace {

using namespace ops;
using kernel::Const;

/// Elements that one question may visit.
constexpr int kMostSteps = 200;

Expr unknown(DType type) { return load(kernel::make_buffer("", compute_type(type)), 0); }

double number_of(const Const& known) {
  return std::visit([](auto x) { return static_cast<double>(x); }, known.value);
}

bool is(const Expr& expr, double value) {
  const auto* known = expr.as<Const>();
  return known && number_of(*known) == value;
}

/// With constants for the parts that are certain. A factor of 0 decides a product of integers.
Expr folded(const Expr& expr) {
  const DType type = expr.type();
  Expr made = expr;
  if (const auto* node = expr.as<kernel::Unary>()) {
    const Expr x = folded(node->x);
    made = x.as<Const>() ? kernel::constant(type, apply(node->op, type, x.as<Const>()->value))
                         : unary(node->op, x);
  } else if (const auto* pair = expr.as<kernel::Binary>()) {
    const Expr a = folded(pair->a);
    const Expr b = folded(pair->b);
    if (a.as<Const>() && b.as<Const>())
      return kernel::constant(
          type, apply(pair->op, a.type(), a.as<Const>()->value, b.as<Const>()->value));
    const bool is_product = pair->op == BinaryOp::Mul || pair->op == BinaryOp::And;
    if (is_product && !is_float(type) && (is(a, 0) || is(b, 0))) return kernel::constant(type, 0);
    if (pair->op == BinaryOp::Or && type == DType::Bool && (is(a, 1) || is(b, 1)))
      return kernel::constant(type, 1);
    made = binary(pair->op, a, b);
  } else if (const auto* choice = expr.as<kernel::Select>()) {
    made = blend(folded(choice->condition), folded(choice->yes), folded(choice->no));
  } else if (const auto* converted = expr.as<kernel::Cast>()) {
    made = cast(folded(converted->x), type);
  }
  const auto dim = type == DType::I32 ? std::nullopt : as_dim(made, /*of_sizes=*/true);
  if (!dim) return made;
  if (type == DType::I64) return kernel::index(*dim);
  return kernel::condition(prove(*dim) ? 1 : prove(negate(*dim)) ? 0 : *dim);
}

}  // namespace

std::optional<Probe::Estimate> Probe::estimate(const Var& var, const Shape& index) {
  steps_ = kMostSteps;
  sums_.clear();
  return estimate_of(element(var, index));
}

std::optional<Dim> Probe::formula(const Var& var, const Shape& index) {
  steps_ = kMostSteps;
  return as_dim(element(var, index));
}

std::optional<Probe::Estimate> Probe::estimate_of(const Expr& expr) const {
  if (const auto* known = expr.as<Const>()) return Estimate{number_of(*known), 0};
  const auto found =
      std::ranges::find(sums_, expr.get(), [](const auto& each) { return each.first.get(); });
  return found == sums_.end() ? std::nullopt : std::optional(found->second);
}

Expr Probe::sum(const Var& var, const Expr& a, const Expr& b) {
  if (a.as<Const>() && b.as<Const>()) return folded(a + b);
  const Estimate left = estimate_of(a).value_or(Estimate{0, known_.sizes->of(operand(var, 0))});
  const Estimate right = estimate_of(b).value_or(Estimate{0, known_.sizes->of(operand(var, 1))});
  return sums_
      .emplace_back(unknown(a.type()),
                    Estimate{left.center + right.center, left.spread + right.spread})
      .first;
}

Expr Probe::product_of(const Var& var, const Expr& a, const Expr& b) const {
  if (a.as<Const>() && b.as<Const>()) return folded(a * b);
  const bool is_zero = (is(a, 0) && known_.is_finite(operand(var, 1))) ||
                       (is(b, 0) && known_.is_finite(operand(var, 0)));
  return is_zero ? kernel::constant(a.type(), 0) : unknown(a.type());
}

Expr Probe::element(const Var& var, const Shape& index) {
  const DType type = var->tensor().dtype;
  const DType computed = compute_type(type);
  if (const auto value = known_.element ? known_.element(var, index) : std::nullopt)
    return kernel::constant(computed, *value);
  if (const auto* constant = var->as<ir::Constant>()) {
    if (product(var->tensor().shape) != Dim(1)) return unknown(type);
    return kernel::constant(computed, kernel::read_scalar(type, constant->data.get()));
  }
  const bool is_plain =
      var->as<ir::Apply>() && op_of(var).element && op_of(var).fusion <= Fusion::Movement;
  if (!is_plain || --steps_ < 0) return unknown(type);

  Use use = use_of(var);
  use.read = [&](size_t i, const Shape& at) { return element(operand(var, i), at); };
  if (known_.sizes && as_op(var, kAdd) && is_float(type))
    return sum(var, use.broadcast(0, index), use.broadcast(1, index));
  if (known_.is_finite && as_op(var, kMul) && is_float(type))
    return product_of(var, use.broadcast(0, index), use.broadcast(1, index));
  Expr made = folded(op_of(var).element(use, index));
  // What is not certain stays a leaf, so that folding takes no longer for a deep value.
  const bool is_leaf = made.as<Const>() || made.as<kernel::Index>() || made.as<kernel::Load>();
  return is_leaf ? made : unknown(type);
}

}  // namespace supple::passes
