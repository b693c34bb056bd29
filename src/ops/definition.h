#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "format/bytecode.h"
#include "ir/builder.h"
#include "kernel/builder.h"
#include "ops/core.h"

/// What defines a core operator: its shape function, its fusion class and its computation.
namespace supple::ops {

using Types = std::span<const ir::TensorType>;
using ir::Attributes;
using ir::InferredShape;

/// How an operator reads its operands, which decides what it fuses with.
enum class Fusion : uint8_t {
  Elementwise,  ///< The same position of each operand, after broadcasting.
  Movement,     ///< Any one position of each operand.
  Reduction,    ///< Many positions of its operand, each for one element of the result.
  Window,       ///< Each position for several elements of the result.
  Contraction,  ///< Likewise, and it has a schedule of its own, which takes an epilogue.
  Opaque,       ///< It is a procedure or a routine, and not a formula for each element.
};

/// One use of an operator, as its computation sees it.
struct Use {
  std::vector<ir::TensorType> operands;
  ir::TensorType result;
  const Attributes& attributes;
  /// An element of an operand, in its `compute_type`.
  std::function<Expr(size_t operand, const Shape& index)> read;
  int check = 0;  ///< The number that failures of this use report.

  const Shape& shape(size_t operand) const { return operands[operand].shape; }
  /// The element of an operand that broadcasts to `index` of the result.
  Expr broadcast(size_t operand, const Shape& index) const;
};

/// A routine of the VM with its scalars.
struct RoutineCall {
  vm::Routine routine;
  Shape scalars;
};

/// Exactly one of `element`, `procedure` and `routine` is set.
struct Definition : ir::Operator {
  Fusion fusion = Fusion::Opaque;
  /// The element at `index`, in the result's `compute_type`.
  std::function<Expr(const Use&, const Shape& index)> element;
  /// Writes the whole result.
  std::function<void(const Use&, kernel::Builder&, const kernel::Buffer& result)> procedure;
  std::function<RoutineCall(const Use&)> routine;
  /// What a failed check in the computation means, with "{}" for each value that it reports.
  std::string failure;
  /// Roughly the vector instructions that one element takes, operands aside.
  int cost = 1;
  /// Which of these attributes are one integer. The IR holds such a one as a list of one.
  std::vector<std::string_view> (*singles)(const Attributes&) = nullptr;
};

/// For the text form: the operator with this name, or null.
const Definition* find(std::string_view name);
std::span<const Definition> all_definitions();

inline const Definition& definition(const ir::Apply& apply) {
  return static_cast<const Definition&>(*apply.op);
}

/// The operator that `var` applies, and one of its operands.
inline const Definition& op_of(const ir::Var& var) { return definition(*var->as<ir::Apply>()); }
inline const ir::Var& operand(const ir::Var& var, size_t i) {
  return var->as<ir::Apply>()->operands.at(i);
}

/// The definition of `op`.
const Definition& definition(AnyOp op);

/// `apply` with the types that `var` and its operands have. `read` is left to the caller.
Use use_of(const ir::Var& var);

/// Binds an application of `op`, or gives a simpler value that equals it: a constant, symbolic
/// values, or an operand.
ir::Var apply(ir::Builder& builder, const Definition& op, std::vector<ir::Var> operands,
              Attributes attributes = {});
Tensor apply(ir::Builder& builder, const Definition& op, const std::vector<Tensor>& operands,
             Attributes attributes);

/// The same by a handle.
template <typename A>
Tensor make(ir::Builder& builder, Op<A> op, const std::vector<Tensor>& operands,
            std::type_identity_t<A> attributes = {}) {
  return apply(builder, definition(op), operands, op.encode(std::move(attributes)));
}
template <typename A>
Tensor make(Op<A> op, const std::vector<Tensor>& operands,
            std::type_identity_t<A> attributes = {}) {
  return make(operands.at(0).builder(), op, operands, std::move(attributes));
}

}  // namespace supple::ops
