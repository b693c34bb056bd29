// A kernel's plan: a stage for each operator that has loops of its own, in program order.
//
// Any other operator is a producer of the first stage that reads it, or else part of the last
// stage's epilogue.

#include "passes/fusion/stages.h"

#include <algorithm>
#include <ranges>
#include <unordered_set>

#include "ir/traverse.h"
#include "ops/windows.h"
#include "passes/softmax.h"

namespace supple::passes {
namespace {

using namespace ops;
using Kind = ir::Stage::Kind;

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
