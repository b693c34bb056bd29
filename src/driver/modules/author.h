#pragma once

#include <functional>
#include <map>
#include <memory>
#include <optional>
#include <string>
#include <unordered_set>
#include <variant>
#include <vector>

#include "driver/modules/model.h"
#include "ir/builder.h"

namespace supple::driver {

/// Builds IR for a caller that may get anything wrong. It adds the checks that the text form adds,
/// and refuses a value or a symbol where that is not in scope.
///
/// The caller's symbols are only names. Each place that binds one makes a symbol of its own, and
/// the caller's stands for that until the end of the block.
class SUPPLE_API Author {
 public:
  using Var = ir::Var;
  using Values = std::vector<Var>;
  using Argument = std::variant<Var, Dim>;

  struct Signature {
    /// A parameter that is a symbol, and no type, is a dim that callers supply.
    std::vector<std::pair<std::string, std::variant<ir::Type, Dim>>> parameters;
    std::optional<ir::Type> result;  ///< Inferred, unless the function is recursive.
  };

  /// For a new module.
  Author();
  /// For more bindings in the block that `builder` is in, whose module has the symbols `bound`.
  /// Which of its values and symbols are in scope there is left to the verifier.
  Author(ir::Builder& builder, const std::unordered_set<Dim>& bound);
  ~Author();

  /// It has the strings and the data types that the values refer to.
  const ir::Module& module() const;
  /// From now on, any use of the builder is an error.
  void close();
  /// Runs `build`. If that throws, none of its values, symbols and checks stay.
  Var atomically(const ir::Builder::Scope& build);

  // Definitions.

  void define_type(ir::DataDefinition definition);
  /// A name like `wish` that no function has.
  std::string function_name(const std::string& wish) const;
  void define_function(const std::string& name, const Signature& signature,
                       const std::function<Var(const std::vector<Argument>&)>& body);
  /// `body` gives the outputs by name.
  using Outputs = std::vector<std::pair<std::string, Var>>;
  SharedModel finish(const Signature& signature, const std::function<Outputs(const Values&)>& body);

  // Dims.

  bool is_in_scope(const Var& value) const;
  /// `dim` in terms of the bound symbols, and of what is known of them here.
  Dim resolve(const Dim& dim) const;
  bool knows(const Dim& condition) const;
  void require(const Dim& condition, const ir::Message& otherwise);
  /// A tensor with a symbol for each `?`, the same ones each time.
  Var with_known_shape(const Var& value);
  /// A symbol of `shape` that is not in scope is bound, and any other dim is checked.
  Var match_shape(const Var& value, const Shape& shape);
  Shape match_values(const Var& value);
  Var conform(const Var& value, const ir::Type& type, const std::string& what);

  // Values.

  void set_origin(std::string origin);
  /// A copy. Equal tensors give one constant.
  Var constant(const Tensor& tensor);
  /// An operator or a primitive.
  Var apply(const std::string& name, Values operands, ir::Attributes attributes);
  Var take(const Var& x, int64_t axis, const Var& indices);
  Var strided_slice(const Var& x, const Shape& starts, const Shape& ends, const Shape& steps);
  Var tuple(Values fields);
  Var field(const Var& tuple, int index);
  Var construct(const std::string& data_type, int constructor, Values fields);
  Var call(const std::string& function, const std::vector<Argument>& arguments);
  Var branch(const Dim& condition, const ir::Builder::Scope& yes, const ir::Builder::Scope& no);
  Var match(const Var& value, const std::function<Var(int, const Values&)>& arm);

 private:
  /// What one block has bound.
  struct Scope {
    std::unordered_set<Var> values;
    shape::Substitution symbols;
    std::map<Var, Var> matched;
  };
  /// The function that is being built.
  struct Frame {
    ir::Builder* builder = nullptr;
    std::vector<Scope> scopes = {};
  };

  ir::Builder& builder() const;
  /// Runs `build` in a function of its own, and gives that function's body.
  ir::Block function_body(const ir::Builder::Scope& build);
  /// Runs `build`, and gives its result with what it has bound, which is then out of scope.
  std::pair<Var, Scope> apart(const ir::Builder::Scope& build);
  Var scoped(const ir::Builder::Scope& build);
  Var match_pattern(const Var& value, const Shape& shape, const std::string& what);

  /// Every value that comes in goes through `used`, and every one that goes out through `made`.
  Var used(const Var& value) const;
  Var made(Var value);
  std::optional<Dim> find(const Dim& symbol) const;
  bool is_new_symbol(const Dim& dim) const;
  Dim bind(const Dim& symbol);
  Shape resolve(Shape shape) const;
  ir::Type resolve(const ir::Type& type) const;
  void bind_symbols(const ir::Type& type, Shape& bound);
  void deduce(const ir::Type& parameter, Var& argument, shape::Substitution& dims);

  std::unique_ptr<ir::Module> own_module_;
  ir::Module& module_;
  const std::unordered_set<Dim>* outer_symbols_ = nullptr;
  Frame frame_;
  /// For each function: which parameters are dims. Nothing, while its result type is not known.
  std::map<std::string, std::optional<std::vector<bool>>> functions_;
  std::unordered_multimap<size_t, Var> constants_;  ///< By the hash of their bytes.
};

}  // namespace supple::driver
