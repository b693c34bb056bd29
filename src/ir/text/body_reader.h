#pragma once

#include <functional>
#include <map>
#include <optional>
#include <string>

#include "ir/builder.h"
#include "ir/text.h"
#include "ir/text/cursor.h"
#include "ir/text/dim_reader.h"
#include "ir/text/type_reader.h"

namespace supple::ir::text {

/// What the readers of one text share.
struct Source {
  Source(std::string_view text, const OperatorTable& table, const ParseOptions& chosen)
      : cursor(tokenize(text)), operators(table), options(chosen) {
    if (chosen.strings) module.strings = chosen.strings;
  }

  /// Moves past `word` if it comes next, where it starts a form that only passes make.
  bool accept_lowered(std::string_view word) {
    if (cursor.at(word) && !options.allows_lowered) {
      fail_at(cursor.peek(), "'", word, "' is only for the compiler's own output");
    }
    return cursor.accept(word);
  }

  /// Null unless this text may use an operator of that name.
  const Operator* find_operator(std::string_view name) const {
    const Operator* op = operators(name);
    return op && op->is_lowered && !options.allows_lowered ? nullptr : op;
  }

  Cursor cursor;
  DimReader dims{cursor};
  TypeReader types{cursor, dims};
  const OperatorTable& operators;
  const ParseOptions& options;
  Module module;
};

/// A parameter as written.
struct WrittenParameter {
  const Token* name;
  size_t type_position;
  Var var;
  Var default_value;
};

/// Reads "(%a: T, ...)".
std::vector<WrittenParameter> read_parameters(Source& source, bool allows_defaults);

/// Reads the body of one function, and binds its expressions in order.
///
/// What is written is bound as it is, with nothing folded, so that printed text reads back the
/// same. The builder adds the checks that make it safe, except in a kernel and in lowered code:
/// their checks are elsewhere, so there a written type is believed.
///
/// blocks.cc has statements and control flow, expressions.cc the forms that compute a value,
/// checks.cc those that check or bind dims, and lowered.cc those that lowering adds.
class BodyReader {
 public:
  BodyReader(Source& source, Function& function);
  BodyReader(const BodyReader&) = delete;
  BodyReader& operator=(const BodyReader&) = delete;
  ~BodyReader() { dims_.on_premise = nullptr; }

  /// The type that a value must have, and what errors call the value.
  struct Expected {
    Type type;
    std::string what;
  };

  /// Reads "{ ... }". `prologue` runs first, inside the block, and says what its result must be.
  Block body(const std::function<Expected()>& prologue);
  void define(const Token& name, const Var& value);
  /// Reads the type of an input that names its dims, as the pattern of a `match_shape`.
  Var match_input(const Token& name, const Var& parameter);

 private:
  /// What the surroundings say about an expression.
  struct Context {
    const Expected* expected = nullptr;  ///< The arms of an `if` or a `match` conform to it.
    const Type* written = nullptr;       ///< The type on the left of its binding.
    std::string_view hint = {};          ///< The name there.
  };
  struct Arguments {
    std::vector<Var> operands;
    Attributes attributes;
  };
  struct Callee {
    const Function* function;
    Shape dims;
    std::vector<Var> arguments;
  };

  // blocks.cc
  Block scoped(const Builder::Scope& scope, const Dim& assumption = 1);
  Var statements(const Expected* expected);
  Var binding();
  Var conform(const Var& value, const Expected* expected);
  Origins origins();
  Var branch(Context context);
  Var match(Context context);
  Var bind_arms(Expr expr, Context context, const char* what);
  Var function_literal();

  // expressions.cc
  Var expression(Context context);
  Var expression() { return expression({}); }
  Var primary(Context context);
  Var named_form(Context context);
  Var parenthesized();
  Var field(const Var& tuple);
  std::vector<Var> operands();
  Arguments arguments();
  Callee callee();
  Var call(bool makes_closure, Context context);
  Var apply(const Operator& op, Context context);
  Var primitive(Primitive primitive, Context context);
  Var construct(const DataDefinition& definition, int index, Context context);
  Var with_known_shape(const Var& value);
  /// Whether an expression is bound under its written type, with no inference and no checks.
  bool believes(Context context) const { return is_checked_elsewhere_ && context.written; }

  // checks.cc
  Message message();
  Check check();
  Var require();
  Var match_shape(Context context);
  /// Reads a tensor type whose new names stand for dims of `value`, and checks the other dims.
  Var match_pattern(const Token& name, const Var& value, const std::string& hint);
  Var match_values();
  /// Runs `read`, and gives the premises of its dims, for checking once their symbols are bound.
  std::vector<Check> premises_of(const std::function<void()>& read);
  Dim declare_matched(shape::Range usual);

  // lowered.cc
  std::optional<Var> lowered_form(Context context);
  ShapeKind shape_kind();
  Var shape_function();
  Stage stage();

  Source& source_;
  Cursor& cursor_;
  DimReader& dims_;
  Function& function_;
  Builder builder_;
  bool is_checked_elsewhere_;
  std::map<std::string, Var> values_;  ///< By `Token::describe`.
  std::map<Var, Var> matched_;         ///< For a value with `?`, the same with a known shape.
};

/// Reads "f32[2] {1, 2}".
Var read_constant(Source& source);

}  // namespace supple::ir::text
