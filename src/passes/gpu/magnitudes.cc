#include "passes/gpu/magnitudes.h"

#include <algorithm>
#include <cmath>
#include <span>
#include <vector>

#include "ir/traverse.h"
#include "passes/rewrite.h"

namespace supple::passes {
namespace {

using namespace ops;

/// Between these, an operand of a product is taken for part of a layer that keeps its values in
/// scale. Bounds that counted every factor would overflow in any deep network.
constexpr double kLeastOrdinary = 0x1p-10;
constexpr double kMostOrdinary = 64;

double of_constant(const Var& var) {
  if (var->tensor().dtype != DType::F32) return 1;
  const std::span elements(reinterpret_cast<const float*>(var->as<ir::Constant>()->data.get()),
                           product(var->tensor().shape).constant().value_or(0));
  float largest = 0;
  for (const float element : elements) largest = std::max(largest, std::abs(element));
  return largest;
}

/// Whether `var` is a sum or a norm of the whole of each row: a few steps after such a reduction.
bool is_total(const Var& var, int steps = 5) {
  if (as_op(var, kReduce)) return is_float(var->tensor().dtype);
  return steps > 0 && is_any_of(var, {kSqrt, kAdd, kMul, kDiv, kMax, kReshape, kBroadcast}) &&
         is_total(operands(var->expr)[0], steps - 1);
}

bool divides_by_total(const Var& var) {
  return as_op(var, kDiv) && is_total(operands(var->expr)[1]);
}

/// Whether `var` is small whatever its operands are.
bool is_bounded(const Var& var) {
  const std::vector<Var>& x = var->as<ir::Apply>()->operands;
  return x.empty() || var->tensor().dtype == DType::Bool || divides_by_total(var) ||
         is_any_of(var, {kTanh, kSigmoid, kErf, kSin, kCos, kLog, kLog1p}) ||
         (as_op(var, kMul) && std::ranges::any_of(x, divides_by_total));
}

}  // namespace

// In program order, so that no chain is followed by recursion.
Magnitudes::Magnitudes(const ir::Module& module) {
  for (const Var& input : module.functions.at("main").parameters) known_[input].is_raw = true;
  for (const auto& [name, function] : module.functions) {
    for_each_binding(function.body, [&](const Var& var) { of(var); });
  }
}

Magnitude Magnitudes::of(const Var& var) {
  if (const auto found = known_.find(var); found != known_.end()) return found->second;
  Magnitude made;
  const auto include = [&](const Var& source) {
    const Magnitude other = of(source);
    made = {std::max(made.size, other.size), made.is_raw || other.is_raw};
  };
  if (var->as<ir::Constant>()) {
    made.size = of_constant(var);
  } else if (var->as<ir::Apply>()) {
    made = of_application(var);
  } else {
    for (const Var& operand : operands(var->expr)) include(operand);
    for (const ir::Block* block : blocks(var->expr)) {
      for (const Var& inner : block->bindings) of(inner);
      include(block->result);
    }
  }
  return known_[var] = made;
}

Magnitude Magnitudes::of_application(const Var& var) {
  const ir::Apply& apply = *var->as<ir::Apply>();
  if (is_bounded(var)) return {};
  if (!is_float(var->tensor().dtype)) return {.is_raw = true};
  if (ops::definition(apply).fusion == ops::Fusion::Contraction) {
    const auto unusual = [&](const Var& operand) {
      const double size = of(operand).size;
      return size == 0 || (size >= kLeastOrdinary && size <= kMostOrdinary) ? 1 : size;
    };
    return {unusual(apply.operands[0]) * unusual(apply.operands[1])};
  }
  if (as_op(var, kGather)) return of(apply.operands[0]);
  const ir::Apply* floor = as_op(var, kMin) ? as_op(apply.operands[0], kMax) : nullptr;
  if (floor && scalar_value(floor->operands[1]) && scalar_value(apply.operands[1])) {
    const double limit = std::max(of(floor->operands[1]).size, of(apply.operands[1]).size);
    if (limit <= kMostOrdinary) return {limit};
  }
  const auto is_raw = [&](const Var& operand) {
    const DType type = operand->tensor().dtype;
    return type != DType::Bool && (!is_float(type) || of(operand).is_raw);
  };
  return {size_from_operands(var), std::ranges::any_of(apply.operands, is_raw)};
}

double Magnitudes::size_from_operands(const Var& var) {
  const std::vector<Var>& x = var->as<ir::Apply>()->operands;
  if (is_any_of(var, {kExp, kExpm1, kPow, kSinh, kCosh, kTan})) return HUGE_VAL;
  if (as_op(var, kSqrt)) return std::sqrt(of(x[0]).size);
  if (as_op(var, kDiv)) return of(x[0]).size / std::abs(scalar_value(x[1]).value_or(1));
  if (as_op(var, kMul)) return x[0] == x[1] ? HUGE_VAL : of(x[0]).size * of(x[1]).size;
  double size = 0;
  for (const Var& operand : x) size = std::max(size, of(operand).size);
  return size;
}

}  // namespace supple::passes
