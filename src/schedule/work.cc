#include "schedule/work.h"

#include <algorithm>

#include "ops/family.h"
#include "ops/windows.h"
#include "schedule/kernel.h"

namespace supple::schedule {
namespace {

/// [..., depth, columns] of a contraction's weights, as they are before packing.
Shape weights_of(const ir::Var& var) {
  if (ops::is_convolution(var)) return ops::convolution_of(var).weights;
  const auto packing = ops::packing_of(var);
  const bool has_words = packing && packing->format().positions > 1;
  return {has_words ? operand(var, 0)->tensor().shape.back()
                    : operand(var, 1)->tensor().shape.end()[-2],
          var->tensor().shape.back()};
}

Dim operations_of(const ir::Var& var) {
  const Dim size = product(var->tensor().shape);
  switch (op_of(var).fusion) {
    case ops::Fusion::Contraction:
      return 2 * size * product(ops::leading(weights_of(var)));
    case ops::Fusion::Window:
      return size * product(ops::kPool.of(var).taps);
    case ops::Fusion::Reduction:
      return product(operand(var, 0)->tensor().shape);
    case ops::Fusion::Elementwise:
      return op_of(var).cost > 0 ? size : 0;
    default:
      return 0;
  }
}

/// A slice or a gather reads only what it gives, and an `insert` none of what it writes over.
Dim bytes_read(const ir::Var& parameter, const ir::Function& function) {
  Dim picked = 0;
  for (const ir::Var& var : function.body.bindings) {
    const std::vector<ir::Var>& used = var->as<ir::Apply>()->operands;
    const auto position = std::ranges::find(used, parameter) - used.begin();
    // Winograd's operands stand in for the weights.
    const auto packing = ops::packing_of(var);
    if (position == std::ssize(used) || (as_op(var, ops::kInsert) && position == 0) ||
        (packing && packing->has_winograd && position >= 2)) {
      continue;
    }
    if (position > 0 || !ops::is_any_of(var, {ops::kSlice, ops::kGather}))
      return byte_size(parameter->tensor());
    picked = picked + byte_size(var->tensor());
  }
  return picked;
}

std::string joined_by(const Shape& dims, char separator) {
  std::string text;
  for (const Dim& dim : dims) {
    if (!text.empty()) text += separator;
    text += dim.constant() ? str(dim) : "?";
  }
  return text;
}

/// Saved tuning records depend on these names.
std::string workload_of(const ir::Stage& stage) {
  const ir::Var& anchor = stage.anchor;
  const std::string sizes =
      str(info(anchor->tensor().dtype).ir_name, " ", joined_by(weights_of(anchor), 'x'));
  if (const auto packed = ops::kPackedConv.match(anchor)) {
    const ops::Window& window = packed->conv.window;
    return str("conv ", sizes, " strides=", joined_by(ops::to_shape(window.strides), ','),
               " dilations=", joined_by(ops::to_shape(window.dilations), ','),
               " groups=", packed->conv.groups);
  }
  if (const auto packing = ops::packing_of(anchor)) {
    return str("dense ", sizes, packing->block ? str(" bits=", packing->format().bits) : "");
  }
  if (stage.kind == StageKind::Attention) return "attention " + sizes;
  return stage.kind == StageKind::Gemm ? "matmul " + sizes : "";
}

}  // namespace

Work work_of(const ir::Function& function) {
  const ir::Var& root = function.body.result;
  const ir::Stage& stage = function.stages.back();
  if (stage.kind == StageKind::Routine) return {};
  Work work{0, byte_size((ops::as_op(root, ops::kInsert) ? operand(root, 1) : root)->tensor())};
  for (const ir::Var& var : function.body.bindings) {
    work.operations = work.operations + operations_of(var);
  }
  for (const ir::Var& parameter : function.parameters) {
    work.bytes = work.bytes + bytes_read(parameter, function);
  }
  if (op_of(stage.anchor).fusion == ops::Fusion::Contraction && !is_chain(function)) {
    work.workload = workload_of(stage);
    work.rows = product(ops::leading(stage.anchor->tensor().shape));
  }
  return work;
}

}  // namespace supple::schedule
