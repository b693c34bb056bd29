// A kernel's plan: a stage for each operator that has loops of its own, in program order.
//
// Any other operator is a producer of the first stage that reads it, or else part of the last
// stage's epilogue.

#include "passes/fusion/stages.h"

#include <algorithm>
#include <limits>
#include <ranges>
#include <unordered_set>

#include "ir/traverse.h"
#include "ops/windows.h"

namespace supple::passes {
namespace {

using namespace ops;
using Kind = ir::Stage::Kind;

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

/// `weights` as a softmax in float32, but for conversions between floats. That is what
/// `nn::softmax` builds, and what a model that writes one out comes to.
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

}  // namespace

std::optional<Kind> stage_kind(const Var& var) {
  const Definition& op = op_of(var);
  switch (op.fusion) {
    case Fusion::Opaque:
      return op.routine ? Kind::Routine : Kind::Procedure;
    case Fusion::Contraction:
      if (!is_convolution(var)) return Kind::Gemm;
      return convolution_of(var).is_depthwise ? Kind::Depthwise : Kind::Conv;
    case Fusion::Window:
      return Kind::Pool;
    case Fusion::Reduction: {
      const int64_t last = std::ssize(var->tensor().shape) - 1;
      return std::ranges::count(kReduce.of(var).axes, last) > 0 ? Kind::Rows : Kind::Reduce;
    }
    default:
      return std::nullopt;
  }
}

std::vector<ir::Stage> plan_stages(const std::vector<Var>& members, const Var& scores) {
  std::vector<ir::Stage> stages;
  std::vector<Var> waiting;
  for (const Var& member : members) {
    const auto kind = stage_kind(member);
    if (!kind && !(stages.empty() && member == members.back())) {
      waiting.push_back(member);
      continue;
    }
    std::unordered_set<Var> read;
    const auto note_operands = [&](const Var& var) {
      for (const Var& one : operands(var->expr)) read.insert(one);
    };
    note_operands(member);
    for (const Var& var : waiting | std::views::reverse) {
      if (read.contains(var)) note_operands(var);
    }
    const auto is_read = [&](const Var& var) { return read.contains(var); };
    ir::Stage& stage = stages.emplace_back(ir::Stage{kind.value_or(Kind::Map), member});
    std::ranges::copy_if(waiting, std::back_inserter(stage.producers), is_read);
    std::erase_if(waiting, is_read);
  }

  ir::Stage& last = stages.back();
  last.epilogue = std::move(waiting);
  if (scores) {
    const Var& values = operand(last.anchor, 1);
    last.kind = Kind::Attention;
    last.attention = {scores, values, 0, values->tensor().shape.end()[-2],
                      as_softmax(operand(last.anchor, 0))};
  }
  return stages;
}

}  // namespace supple::passes
