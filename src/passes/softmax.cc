#include "passes/softmax.h"

#include <limits>

#include "ir/traverse.h"
#include "ops/definition.h"

namespace supple::passes {
namespace {

using namespace ops;

Var before_casts(Var var) {
  const auto is_wide_float = [](const Var& one) {
    return is_float(one->tensor().dtype) && size_of(one->tensor().dtype) > 1;
  };
  while (is_any_of(var, {kCast, kToHalf}) && is_wide_float(var) && is_wide_float(operand(var, 0))) {
    var = operand(var, 0);
  }
  return var;
}

/// x, if `var` is where(isnan(x), 0, x). Otherwise null.
Var before_guard(const Var& var) {
  if (!as_op(var, kWhere) || scalar_value(operand(var, 1)) != 0 || !as_op(operand(var, 0), kNot)) {
    return nullptr;
  }
  const Var& test = operand(operand(var, 0), 0);
  const Var& x = operand(var, 2);
  return as_op(test, kEqual) && operand(test, 0) == x && operand(test, 1) == x ? x : nullptr;
}

bool reduces(const Var& var, BinaryOp by, const Var& source) {
  const auto reduce = kReduce.match(var);
  return reduce && reduce->by == by && operand(var, 0) == source;
}

}  // namespace

std::optional<ir::Softmax> as_softmax(const Var& weights) {
  Var shares = before_casts(weights);
  const Var guarded = before_guard(shares);
  if (guarded) shares = before_casts(guarded);
  if (!is_any_of(shares, {kMul, kDiv})) return std::nullopt;
  const Var& power = operand(shares, 0);
  Var divisor = operand(shares, 1);
  if (as_op(shares, kMul)) {
    if (!as_op(divisor, kDiv) || scalar_value(operand(divisor, 0)) != 1) return std::nullopt;
    divisor = operand(divisor, 1);
  }
  if (!as_op(power, kExp) || !as_op(operand(power, 0), kSub)) return std::nullopt;
  const Var& peak = operand(operand(power, 0), 1);
  ir::Softmax found{operand(operand(power, 0), 0), peak, divisor, {}, false, guarded != nullptr};

  // The peak may have a floor: a sink, which then counts in the divisor, or the lowest number.
  if (as_op(peak, kMax) && is_any_of(divisor, {kAdd, kMax})) {
    const Var& floor = operand(peak, 1);
    const Var& extra = operand(divisor, 1);
    const Shape& shape = floor->tensor().shape;
    if (as_op(divisor, kAdd) && as_op(extra, kExp) && as_op(operand(extra, 0), kSub) &&
        operands(operand(extra, 0)->expr) == std::vector{floor, peak} &&
        (shape.empty() || shape.back() == Dim(1))) {
      found.sink = floor;
    } else if (!as_op(divisor, kMax) || scalar_value(extra) != 1 ||
               scalar_value(floor) != std::numeric_limits<float>::lowest()) {
      return std::nullopt;
    }
    found.max = operand(peak, 0);
    found.total = operand(divisor, 0);
    found.zeros_masked_rows = true;
  }
  const ir::TensorType& input = found.input->tensor();
  const bool is_softmax = reduces(found.max, BinaryOp::Max, found.input) &&
                          reduces(found.total, BinaryOp::Add, power) &&
                          compute_type(input.dtype) == DType::F32 &&
                          input.shape == weights->tensor().shape;
  return is_softmax ? std::optional(found) : std::nullopt;
}

}  // namespace supple::passes
