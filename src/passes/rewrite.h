#pragma once

#include <dmlc/logging.h>

#include <functional>
#include <optional>

#include "ops/family.h"
#include "passes/values.h"

/// The ways in which passes rebuild a module.
namespace supple::passes {

using ops::Tensor;

/// An application that is about to be rebuilt, with its new operands.
struct Application {
  ir::Builder& builder;
  Var old;  ///< Null for an application that a rule itself is making.
  const ops::Definition& op;
  std::vector<Tensor> operands;
  ir::Attributes attributes;

  bool is(ops::AnyOp handle) const { return op == handle; }
  bool is_any_of(std::initializer_list<ops::AnyOp> all) const { return ops::is_any_of(op, all); }
  /// Its attributes. It must apply `handle`.
  template <typename A>
  A as(ops::Op<A> handle) const {
    CHECK(is(handle)) << op.name << " is taken for " << handle.name;
    return handle.decode(attributes);
  }
  /// The application as it stands.
  Tensor apply() const { return ops::apply(builder, op, operands, attributes); }
};

/// Gives what replaces an application, or nothing to keep it.
using Rule = std::function<std::optional<Tensor>(const Application&)>;

/// Builds `module` again in program order, offering each application to `rule`. Types are inferred
/// anew, so whatever has become known folds: sizes, checks, fields of tuples and branches. What a
/// rule leaves unused stays until dead code is eliminated. A binding that comes out equal stays
/// itself. What the model itself can only fail at becomes a run-time failure, but an error that
/// only the rule meets is a bug in Supple.
ir::Module rewrite(const ir::Module& module, const Rule& rule);

/// `module` with `change` applied to the body of each function that is not a kernel.
ir::Module map_bodies(const ir::Module& module,
                      const std::function<ir::Block(const ir::Block&)>& change);

/// The application that defines `x`, if it is of one of `all`.
std::optional<Application> defined_by(const Tensor& x, std::initializer_list<ops::AnyOp> all);
inline std::optional<Application> defined_by(const Tensor& x, ops::AnyOp op) {
  return defined_by(x, {op});
}

/// Builds a value that `is_plain_constant` again here, where its own bindings may not be in scope.
Tensor repeat_constant(ir::Builder& builder, const Var& var);

}  // namespace supple::passes
