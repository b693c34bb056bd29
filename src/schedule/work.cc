#include "schedule/work.h"

#include <algorithm>

#include "ops/indexing.h"
#include "ops/windows.h"
#include "schedule/bindings.h"

namespace supple::schedule {
namespace {

/// [..., depth, columns] of a contraction's weights, as they are before packing.
Shape weights_of(const ir::Var& var) {
  if (attributes(var).contains("weights")) return attributes(var).dims("weights");
  if (ops::as_op(var, "matmul_integer"))
    return {operand(var, 0)->tensor().shape.back(), var->tensor().shape.back()};
  const Shape& shape = operand(var, 1)->tensor().shape;
  if (ops::as_op(var, "conv")) return shape;
  return {shape.end()[-2], var->tensor().shape.back()};
}

Dim operations_of(const ir::Var& var) {
  const Dim size = product(var->tensor().shape);
  switch (op_of(var).fusion) {
    case ops::Fusion::Contraction:
      return 2 * size * product(ops::leading(weights_of(var)));
    case ops::Fusion::Window:
      return size * product(attributes(var).dims("taps"));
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
    const std::string& name = op_of(var).name;
    if (position == std::ssize(used) || (name == "insert" && position == 0) ||
        (name == "conv_packed" && position >= 2)) {
      continue;
    }
    if (position > 0 || (name != "slice" && name != "gather"))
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
std::string workload_of(const ir::Var& anchor, const ir::Function& function) {
  const std::string sizes =
      str(info(anchor->tensor().dtype).ir_name, " ", joined_by(weights_of(anchor), 'x'));
  if (ops::as_op(anchor, "conv")) return "";
  if (ops::is_convolution(anchor)) {
    const ir::Attributes& window = attributes(anchor);
    return str("conv ", sizes, " strides=", joined_by(window.dims("strides"), ','),
               " dilations=", joined_by(window.dims("dilations"), ','),
               " groups=", window.integer("groups"));
  }
  if (ops::as_op(anchor, "matmul_blocks")) {
    return str("dense ", sizes, " bits=", attributes(anchor).integer("bits"));
  }
  if (!ops::as_op(anchor, "matmul")) return "dense " + sizes;
  return (scores_of(function) ? "attention " : "matmul ") + sizes;
}

}  // namespace

Work work_of(const ir::Function& function) {
  const ir::Var& root = function.body.result;
  if (op_of(root).routine) return {};
  Work work{0, byte_size((ops::as_op(root, "insert") ? operand(root, 1) : root)->tensor())};
  for (const ir::Var& var : function.body.bindings) {
    work.operations = work.operations + operations_of(var);
  }
  for (const ir::Var& parameter : function.parameters) {
    work.bytes = work.bytes + bytes_read(parameter, function);
  }
  if (const ir::Var anchor = anchor_of(function)) {
    work.workload = workload_of(anchor, function);
    work.rows = product(ops::leading(anchor->tensor().shape));
  }
  return work;
}

}  // namespace supple::schedule
