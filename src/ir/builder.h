#pragma once

#include <functional>
#include <memory>
#include <string>
#include <vector>

#include "ir/ir.h"

namespace supple::ir {

class Facts;

/// Builds the blocks of a module in program order, and gives each binding its type. Mistakes
/// that a model can make throw `Error`, without the origin: whoever set it adds it.
class Builder {
 public:
  using Scope = std::function<Var()>;

  explicit Builder(Module& module);
  ~Builder();

  Module& module() { return module_; }

  /// What the bindings made from now on came from.
  Origins origins;
  /// A binding that is being built again. If `bind` is asked for its equal, it binds this very
  /// value, once. So a pass allocates only for what it changes.
  Var precedent;

  /// Binds `expr` under `type`, as it is.
  Var bind(Type type, Expr expr);
  /// Gives `var`, which nothing uses yet, another type and name if it is the latest binding.
  Var relabel(const Var& var, Type type, std::string name);
  /// Takes `condition` as known from here to the end of the block. The caller has bound its check.
  void assume(const Dim& condition);

  /// Binds an application, after its shape function's checks. Most callers want `ops::apply`,
  /// which also folds.
  Var apply(const Operator& op, std::vector<Var> operands, Attributes attributes);

  /// Adds a run-time check, unless it is proved or already made in this block or one around it.
  /// A condition that is always false throws `Error` at once. From here to the end of the block,
  /// `simplify` uses an equality that the check establishes.
  void require(const Dim& condition, Message message);
  Var fail(Message message);

  /// `dim` in terms of what the checks and the enclosing conditions have established.
  Dim simplify(const Dim& dim) const;
  Shape simplify(const Shape& shape) const;
  /// Whether `condition` is proved here.
  bool knows(const Dim& condition) const;

  /// The block that `scope` builds. If it throws, nothing of it is kept.
  /// Inside it, `assumption` is known to hold.
  Block block(const Scope& scope, const Dim& assumption = 1);
  /// Runs `scope` in the current block. If it gives null or throws, nothing of it is kept.
  Var attempt(const Scope& scope);

  /// An `if`. Its type joins those of the arms, with `?` for dims that use an arm's own symbols.
  /// Where the condition is known, only that arm is built, in place.
  Var branch(const Dim& condition, const Scope& yes, const Scope& no);
  /// A `match`. `arm` receives a constructor's number and its fields.
  Var match(const Var& value, const std::function<Var(int, const std::vector<Var>&)>& arm);

  Var tuple(std::vector<Var> fields);
  Var field(const Var& tuple, int index);  ///< Sees through a tuple that is built here.
  Var construct(const std::string& data_type, int constructor, std::vector<Var> fields);
  /// Calls a function of the module, which needs only its signature so far.
  Var call(const std::string& function, Shape dims, std::vector<Var> arguments);
  Var closure(const std::string& function, Shape dims, std::vector<Var> captured);
  Var call_closure(const Var& closure, std::vector<Var> arguments);
  /// `SequenceMake` gives a sequence here; `bind` makes an optional of it.
  Var builtin(Primitive primitive, std::vector<Var> operands, Shape dims = {});

  /// `value` with a new symbol for each `?`, named after `names` where it has one. Anything but a
  /// tensor of static rank with a `?` is returned as it is.
  Var match_shape(const Var& value, const std::vector<std::string>& names = {});
  /// A tensor of any rank as one of `rank`.
  Var match_rank(const Var& value, int rank);
  /// New symbols for the elements of a bool or integer tensor of constant size.
  Shape match_values(const Var& value);

  /// `value` as one of type `expected`, after run-time checks of the dims that are not proved to
  /// agree. `what` names it in errors.
  Var conform(const Var& value, const Type& expected, const std::string& what);

  /// What `lift` has made: a function whose last dims and parameters are captured ones.
  struct Lifted {
    Shape dims;
    std::vector<Var> captured;
  };
  /// Turns `function`, whose body may use values and symbols from around it, into a closed
  /// function of the module, replacing any of its name. Its calls to itself pass the captured ones
  /// on. Operators without operands, and those that will fold, are repeated inside instead.
  Lifted lift(Function function);

  /// A name that no function of the module has yet.
  std::string unused_function_name(const std::string& stem) const;

 private:
  /// Conforms each of `arguments` to its type.
  void conform_all(std::vector<Var>& arguments, std::span<const Type> types,
                   const std::string& what);
  const Function& callee(const std::string& name, const Shape& dims) const;

  Module& module_;
  std::vector<Var> bindings_;  ///< Of the innermost block.
  std::unique_ptr<Facts> facts_;
};

}  // namespace supple::ir
