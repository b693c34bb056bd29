#include "passes/rows/typical_sizes.h"

#include <algorithm>
#include <cmath>

#include "ir/traverse.h"
#include "kernel/scalar.h"
#include "ops/definition.h"
#include "ops/indexing.h"
#include "passes/softmax.h"

namespace supple::passes {
namespace {

using namespace ops;

double of_constant(const Var& var) {
  constexpr int64_t kSamples = 4096;
  const DType type = var->tensor().dtype;
  const int64_t count = product(var->tensor().shape).constant().value_or(0);
  const int64_t step = count / kSamples | 1;
  double squares = 0;
  double taken = 0;
  for (int64_t i = 0; i < count; i += step) {
    const Scalar element =
        kernel::read_scalar(type, var->as<ir::Constant>()->data.get() + i * size_of(type));
    squares += std::pow(std::visit([](auto x) { return static_cast<double>(x); }, element), 2);
    ++taken;
  }
  return std::sqrt(squares / std::max(taken, 1.0));
}

/// Whether `var` is the root of a sum or a mean, with perhaps a small number added.
bool is_norm(const Var& var) {
  if (!as_op(var, kSqrt)) return false;
  Var inner = operand(var, 0);
  while (is_any_of(inner, {kAdd, kDiv, kMul, kMax}) && scalar_value(operand(inner, 1)))
    inner = operand(inner, 0);
  return as_op(inner, kReduce) != nullptr;
}

bool divides_by_norm(const Var& var) { return as_op(var, kDiv) && is_norm(operand(var, 1)); }

}  // namespace

// In program order, so that no chain is followed by recursion.
TypicalSizes::TypicalSizes(const ir::Block& block) {
  for (const Var& var : block.bindings) of(var);
}

double TypicalSizes::of(const Var& var) {
  if (const auto found = known_.find(var); found != known_.end()) return found->second;
  double size = HUGE_VAL;
  if (var->as<ir::Constant>()) size = of_constant(var);
  if (var->as<ir::Apply>() && is_known_tensor(var->type)) size = of_application(var);
  return known_[var] = std::isnan(size) ? HUGE_VAL : size;
}

double TypicalSizes::of_application(const Var& var) {
  const std::vector<Var> x = operands(var->expr);
  if (var->tensor().dtype == DType::Bool || divides_by_norm(var) ||
      (as_op(var, kMul) && divides_by_norm(x[1])) ||
      is_any_of(var, {kTanh, kSigmoid, kErf, kSin, kCos})) {
    return 1;
  }
  if (as_op(var, kMatmul) && as_softmax(x[0])) return of(x[1]);
  if (is_any_of(var, {kMatmul, kConv})) {
    const Shape& right = x[1]->tensor().shape;
    const Dim depth = as_op(var, kConv) ? product(leading(right)) : right.end()[-2];
    return of(x[0]) * of(x[1]) * std::sqrt(static_cast<double>(depth.range().max));
  }
  if (as_op(var, kMul)) return of(x[0]) * of(x[1]);
  if (as_op(var, kDiv)) return of(x[0]) / std::abs(scalar_value(x[1]).value_or(0));
  if (as_op(var, kGather)) return of(x[0]);
  const bool keeps_size =
      is_any_of(var, {kAdd, kSub, kMin, kMax, kWhere, kCast, kBroadcast, kNeg, kAbs, kGelu});
  if (x.empty() || (!keeps_size && op_of(var).fusion != Fusion::Movement)) return HUGE_VAL;
  double size = 0;
  for (const Var& operand : x) size = std::max(size, of(operand));
  return size;
}

}  // namespace supple::passes
