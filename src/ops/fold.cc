// Folding at the moment that an operator is applied. Values come from the operator's own
// computation: run by the interpreter for constants, or read as a formula for symbolic integers.

#include <algorithm>

#include "ir/limits.h"
#include "kernel/interpreter.h"
#include "ops/family.h"
#include "ops/symbolic.h"

namespace supple::ops {
namespace {

/// Larger constants wait for the pass that folds them with compiled kernels.
constexpr int64_t kMaxInterpreted = 256;

std::span<std::byte> bytes_of(const ir::Var& constant) {
  // The interpreter takes all buffers as writable, and writes only to the result.
  return {const_cast<std::byte*>(constant->as<ir::Constant>()->data.get()),
          static_cast<size_t>(byte_size(constant->tensor()).constant().value_or(0))};
}

/// Null where the computation fails: then the run must.
ir::Var interpret(const Definition& op, Use use, const std::vector<ir::Var>& operands) {
  kernel::Function function;
  std::vector<std::span<std::byte>> memory;
  for (const ir::Var& operand : operands) {
    function.buffers.push_back(kernel::make_buffer("operand", operand->tensor().dtype));
    memory.push_back(bytes_of(operand));
  }
  const kernel::Buffer out = kernel::make_buffer("result", use.result.dtype);
  function.buffers.push_back(out);
  use.read = [&](size_t operand, const Shape& index) {
    return load_element(function.buffers[operand], flatten(index, use.shape(operand)));
  };

  kernel::Builder builder;
  if (op.procedure) {
    op.procedure(use, builder, out);
  } else {
    builder.loops(use.result.shape, [&](const Shape& index) {
      store_element(builder, out, flatten(index, use.result.shape), op.element(use, index));
    });
  }
  function.body = builder.finish();

  const int64_t bytes = byte_size(use.result).constant().value_or(0);
  ir::Var result = ir::make_var(use.result, ir::Constant{ir::allocate_constant(bytes)});
  memory.push_back(bytes_of(result));
  return kernel::interpret(function, memory, {}).failure ? nullptr : result;
}

ir::Var fold_symbolic(ir::Builder& builder, const Definition& op, const Use& use,
                      const std::vector<ir::Var>& operands) {
  if (!op.element || !holds_dims(use.result.dtype) || !is_small(use.result, kMaxSymbolic)) {
    return nullptr;
  }
  std::vector<Shape> values;
  for (const ir::Var& operand : operands) {
    auto known = symbolic_values({builder, operand});
    if (!known || !holds_dims(operand->tensor().dtype)) return nullptr;
    values.push_back(std::move(*known));
  }
  Shape result;
  for (int64_t i = 0; i < product(use.result.shape).constant(); ++i) {
    const auto value = symbolic_element(op, use, values, i);
    if (!value) return nullptr;
    result.push_back(*value);
  }
  try {
    return from_dims(builder, result, use.result.shape, use.result.dtype).var();
  } catch (const shape::Overflow&) {
    return nullptr;  // Tensor arithmetic wraps around, so a kernel must do it.
  }
}

bool is_identity(const Definition& op, const Use& use) {
  if (use.operands.empty() || use.operands[0] != use.result) return false;
  if (is_any_of(op, {kReshape, kBroadcast, kCast, kBitcast, kReduce})) return true;
  const size_t rank = use.result.shape.size();
  if (op == kTranspose)
    return std::ranges::is_sorted(kTranspose.decode(use.attributes).permutation);
  if (op == kSlice) {
    const SliceAttributes slice = kSlice.decode(use.attributes);
    return slice.starts == Shape(rank, 0) && slice.steps == Shape(rank, 1);
  }
  if (op == kPad) return kPad.decode(use.attributes).before == Shape(rank, 0);
  return op == kConcat && use.operands.size() == 1;
}

ir::Var fold(ir::Builder& builder, const Definition& op, const Use& use,
             const std::vector<ir::Var>& operands) {
  if (is_identity(op, use)) return operands[0];
  if (product(use.result.shape) == Dim(0) && is_small(use.result, shape::kMaxExtent)) {
    return ir::make_constant(use.result, {});
  }
  const auto is_constant = [](const ir::Var& var) { return var->as<ir::Constant>() != nullptr; };
  const auto is_fixed = [](const auto& attribute) {
    const auto* dims = std::get_if<Shape>(&attribute.second);
    return !dims ||
           std::ranges::all_of(*dims, [](const Dim& d) { return d.constant().has_value(); });
  };
  if (!std::ranges::all_of(operands, is_constant) ||
      !std::ranges::all_of(use.attributes, is_fixed)) {
    return op == kFromDims ? nullptr : fold_symbolic(builder, op, use, operands);
  }
  if (op == kReshape) return ir::make_var(use.result, operands[0]->expr);
  const auto is_cheap = [](const ir::TensorType& type) { return is_small(type, kMaxInterpreted); };
  const bool reads_little =
      op.fusion == Fusion::Movement || std::ranges::all_of(use.operands, is_cheap);
  const bool is_source = op == kFromDims;
  if (op.routine || !(is_source || (is_cheap(use.result) && reads_little))) return nullptr;
  return interpret(op, use, operands);
}

}  // namespace

ir::Var apply(ir::Builder& builder, const Definition& op, std::vector<ir::Var> operands,
              Attributes attributes) {
  for (auto& [name, value] : attributes) {
    if (auto* dims = std::get_if<Shape>(&value)) *dims = builder.simplify(*dims);
  }
  Use use{{}, {DType::Bool, {}}, attributes, nullptr};
  for (ir::Var& operand : operands) {
    operand = builder.match_shape(operand);
    use.operands.push_back({operand->tensor().dtype, builder.simplify(operand->tensor().shape)});
  }
  InferredShape inferred = op.shape_function(use.operands, attributes);
  ir::check_rank(std::ssize(inferred.result.shape));
  for (ir::Check& check : inferred.checks)
    builder.require(check.condition, std::move(check.message));
  inferred.result.shape = builder.simplify(inferred.result.shape);
  use.result = result_type(op, inferred);

  if (op.is_pure && op.shape_kind != ir::ShapeKind::UpperBound) {
    if (ir::Var folded = fold(builder, op, use, operands)) return folded;
  }
  return builder.bind(use.result, ir::Apply{&op, std::move(operands), std::move(attributes)});
}

}  // namespace supple::ops
