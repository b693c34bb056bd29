// Reads blocks, their statements, and the forms that hold blocks.

#include <algorithm>

#include "ir/text/body_reader.h"
#include "ir/traverse.h"

namespace supple::ir::text {
namespace {

using Kind = Token::Kind;

/// Moves to the end of the statement that starts here, or to its origins. A statement goes on to
/// the next line inside brackets, and where it cannot end.
void skip_statement(Cursor& cursor) {
  bool is_open = false;
  do {
    is_open = cursor.at("=") || cursor.at(":") || cursor.at("->") || cursor.at("else");
    cursor.skip();
  } while (!cursor.at("}") && !cursor.at("from") && !cursor.at(Kind::End) &&
           (is_open || !cursor.peek().starts_line || cursor.at("else") || cursor.at("{")));
}

/// Whether the expression here only names a value, perhaps in parentheses.
bool at_lone_value(const Cursor& cursor) {
  size_t depth = 0;
  while (cursor.at("(", depth)) ++depth;
  if (cursor.peek(depth).kind != Kind::Value) return false;
  for (size_t i = 1; i <= depth; ++i) {
    if (!cursor.at(")", depth + i)) return false;
  }
  const size_t after = 2 * depth + 1;
  return cursor.peek(after).starts_line || !(cursor.at(".", after) || cursor.at("(", after));
}

std::string hint_of(const Token& name) { return name.is_numbered ? "" : name.text; }

}  // namespace

std::vector<WrittenParameter> read_parameters(Source& source, bool allows_defaults) {
  Cursor& cursor = source.cursor;
  std::vector<WrittenParameter> parameters;
  cursor.expect("(");
  cursor.items_until(")", [&] {
    const Token& name = cursor.expect(Kind::Value, "a parameter, such as %x: f32[4]");
    for (const WrittenParameter& earlier : parameters) {
      if (earlier.name->text != name.text) continue;
      fail_at(name, "there is already a parameter ", name.describe());
    }
    cursor.expect(":");
    WrittenParameter parameter{&name, cursor.position(), nullptr, nullptr};
    parameter.var = make_parameter(source.types.type(), hint_of(name));
    if (allows_defaults && cursor.accept("=")) parameter.default_value = read_constant(source);
    parameters.push_back(std::move(parameter));
  });
  return parameters;
}

BodyReader::BodyReader(Source& source, Function& function)
    : source_(source),
      cursor_(source.cursor),
      dims_(source.dims),
      function_(function),
      builder_(source.module),
      is_checked_elsewhere_(function.is_kernel || source.options.is_saved) {
  builder_.origins = {"the signature of @" + function.name};
  dims_.on_premise = [this](Check check) {
    if (!is_checked_elsewhere_) builder_.require(check.condition, std::move(check.message));
  };
}

void BodyReader::define(const Token& name, const Var& value) { values_[name.describe()] = value; }

Block BodyReader::body(const std::function<Expected()>& prologue) {
  return scoped([&] {
    const Expected expected = prologue();
    return statements(&expected);
  });
}

Block BodyReader::scoped(const Builder::Scope& scope, const Dim& assumption) {
  auto outer = std::tuple(values_, matched_, dims_.scope);
  Block block = builder_.block(scope, assumption);
  std::tie(values_, matched_, dims_.scope) = std::move(outer);
  return block;
}

Var BodyReader::statements(const Expected* expected) {
  cursor_.expect("{");
  while (!cursor_.at("}")) {
    if (function_.is_kernel && cursor_.accept("stage")) {
      function_.stages.push_back(stage());
      continue;
    }
    if (cursor_.at("let") && cursor_.at("=", 2)) {
      cursor_.next();
      dims_.define();
      continue;
    }
    // Look ahead: the checks that a statement needs are bound before it, and share its origins.
    const Token& first = cursor_.peek();
    const size_t start = cursor_.position();
    skip_statement(cursor_);
    const size_t origins_start = cursor_.position();
    builder_.origins = origins();
    if (builder_.origins.empty() && !source_.options.is_saved)
      builder_.origins = {str("line ", first.line)};
    const size_t end = cursor_.position();
    const bool is_last = cursor_.at("}");
    if (!is_last && !cursor_.peek().starts_line) cursor_.expected("the end of the line");
    cursor_.seek(start);

    const bool binds = cursor_.at(Kind::Value) && (cursor_.at("=", 1) || cursor_.at(":", 1));
    const Var value = located_at(
        first, [&] { return binds ? binding() : expression({is_last ? expected : nullptr}); });
    if (cursor_.position() != origins_start) cursor_.expected("the end of the line");
    cursor_.seek(end);
    if (is_last && !binds) {
      cursor_.next();
      return located_at(first, [&] { return conform(value, expected); });
    }
  }
  fail_at(cursor_.peek(), "a block must end with its result");
}

Origins BodyReader::origins() {
  Origins origins;
  if (!cursor_.accept("from")) return origins;
  do {
    origins.push_back(cursor_.expect(Kind::String, "an origin in quotes").text);
  } while (cursor_.accept(","));
  return origins;
}

Var BodyReader::binding() {
  const Token& name = cursor_.next();
  std::optional<Expected> expected;
  if (cursor_.accept(":")) expected = {source_.types.type(), name.describe()};
  cursor_.expect("=");

  const bool is_alias = at_lone_value(cursor_);
  const std::string hint = hint_of(name);
  const Context context{expected ? &*expected : nullptr, expected ? &expected->type : nullptr,
                        hint};
  Var value = conform(expression(context), context.expected);
  if (!is_alias) {
    // A match binds the symbols in its type, and an operator's type follows from its operands.
    const bool keeps_type = !expected || value->as<MatchShape>() ||
                            (value->as<Apply>() && !is_known_tensor(expected->type));
    value = builder_.relabel(value, keeps_type ? value->type : expected->type, hint);
  }
  define(name, value);
  return value;
}

Var BodyReader::conform(const Var& value, const Expected* expected) {
  if (!expected) return value;
  if (!is_checked_elsewhere_) return builder_.conform(value, expected->type, expected->what);
  if (join(value->type, expected->type)) return value;
  throw Error(str(expected->what, " must be ", expected->type, ", but is ", value->type));
}

Var BodyReader::bind_arms(Expr expr, Context context, const char* what) {
  if (context.written) return builder_.bind(*context.written, std::move(expr));
  Type type = NeverType{};
  for (const Block* arm : blocks(expr)) {
    const Type next = outside_type(*arm);
    const auto joined = join(type, next);
    if (!joined) throw Error(str(what, " have different types: ", type, " and ", next));
    type = *joined;
  }
  // Each arm has conformed by what it knows, which the join of their types may not show.
  if (context.expected && !fits(type, context.expected->type)) type = context.expected->type;
  return builder_.bind(std::move(type), std::move(expr));
}

Var BodyReader::branch(Context context) {
  const auto arm = [&] { return statements(context.expected); };
  const auto chained_arm = [&] {
    return conform(expression({context.expected}), context.expected);
  };
  If made{dims_.condition(), {}, {}};
  made.yes = scoped(arm, made.condition);
  cursor_.expect("else");
  const Dim otherwise = negate(made.condition);
  made.no = cursor_.at("if") ? scoped(chained_arm, otherwise) : scoped(arm, otherwise);
  return bind_arms(std::move(made), context, "the branches");
}

Var BodyReader::match(Context context) {
  Match made{expression(), {}};
  const auto* data = made.value->type.as<DataType>();
  if (!data) throw Error(str("cannot match on a value of type ", made.value->type));
  const auto& constructors =
      std::ranges::find(source_.module.data_types, data->name, &DataDefinition::name)->constructors;
  made.cases.resize(constructors.size());

  cursor_.expect("{");
  while (!cursor_.accept("}")) {
    const Token& name = cursor_.expect(Kind::Word, "a constructor");
    const auto found =
        std::ranges::find(constructors, name.text, &DataDefinition::Constructor::name);
    if (found == constructors.end()) fail_at(name, data->name, " has no constructor ", name.text);
    Case& arm = made.cases[found - constructors.begin()];
    if (arm.body.result) fail_at(name, "there is already a case for ", name.text);

    std::vector<const Token*> fields;
    if (cursor_.accept("(")) {
      cursor_.items_until(")", [&] { fields.push_back(&cursor_.expect(Kind::Value, "a name")); });
    }
    if (fields.size() != found->fields.size()) {
      fail_at(name, name.text, " has ", found->fields.size(), " fields, not ", fields.size());
    }
    cursor_.expect("=>");
    arm.body = scoped([&] {
      for (size_t i = 0; i < fields.size(); ++i) {
        arm.fields.push_back(make_parameter(found->fields[i], hint_of(*fields[i])));
        define(*fields[i], arm.fields.back());
      }
      return statements(context.expected);
    });
    cursor_.accept(",");
  }
  for (size_t i = 0; i < constructors.size(); ++i) {
    if (!made.cases[i].body.result) throw Error("there is no case for " + constructors[i].name);
  }
  return bind_arms(std::move(made), context, "the cases");
}

Var BodyReader::function_literal() {
  const std::vector<WrittenParameter> parameters = read_parameters(source_, false);
  cursor_.expect("->");
  Function literal{.result = source_.types.type()};
  literal.body = body([&] {
    for (const WrittenParameter& parameter : parameters) {
      literal.parameters.push_back(parameter.var);
      define(*parameter.name, parameter.var);
    }
    return Expected{literal.result, "the result of the function"};
  });
  const std::string name = literal.name = builder_.unused_function_name(function_.name + "_fn");
  Builder::Lifted lifted = builder_.lift(std::move(literal));
  return builder_.closure(name, std::move(lifted.dims), std::move(lifted.captured));
}

}  // namespace supple::ir::text
