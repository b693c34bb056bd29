#pragma once

#include <functional>
#include <span>
#include <string>
#include <vector>

#include "ir/builder.h"

/// The builder trusts its callers in some things that a user's program may get wrong. The front
/// ends that users write for, the text form and Python, check those here. Mistakes throw `Error`.
namespace supple::ir {

/// What an operator relies on without checking it.
using Promises = std::function<std::vector<Check>(const Operator&, std::span<const TensorType>,
                                                  const Attributes&)>;

/// Adds the checks of all that `op` takes on trust. The operands are tensors of known shape.
void require_promises(Builder& builder, const Operator& op, const std::vector<Var>& operands,
                      const Attributes& attributes, const Promises& promises);

/// Adds the checks that `dims` lie in the ranges of the symbols of `callee`.
void require_in_range(Builder& builder, const Function& callee, const Shape& dims);

/// The dims of a primitive, which are its one attribute.
Shape primitive_dims(Primitive primitive, Attributes attributes);

/// The shape that a user expects a value to have.
struct Pattern {
  TensorType type;
  /// For each axis, whether its dim is a symbol that the match binds. Other dims are checked.
  std::vector<bool> binds = {};
  std::vector<Check> premises = {};  ///< Checked too, once the symbols are bound.
};

/// `value` under the type of `pattern`. `what` names it in errors, and `hint` in the text. With
/// `is_believed`, the dims that it has already are taken to be those of the pattern.
Var match_pattern(Builder& builder, const Var& value, Pattern pattern, const std::string& what,
                  const std::string& hint = {}, bool is_believed = false);

/// `never` fits every type, so no value that comes from outside may claim it.
void expect_values_exist(const std::string& what, const Type& type);

/// `type` with `?` for each dim that is not a number, as the callers of `main` see it.
Type without_names(const Type& type);

/// What a port calls the axes of a tensor of `type`. Empty if it names none.
std::vector<std::string> axis_names(const Type& type);

}  // namespace supple::ir
