// Reads the expressions that compute a value from others.

#include <algorithm>

#include "ir/text/body_reader.h"
#include "ir/text/elements.h"
#include "ir/text/spelling.h"

namespace supple::ir::text {

using Kind = Token::Kind;

Var read_constant(Source& source) {
  const Token& first = source.cursor.peek();
  if (!source.types.at_tensor()) source.cursor.expected("a constant, such as f32[2] {1, 2}");
  const Type type = source.types.type();
  const auto* tensor = type.as<TensorType>();
  const auto is_number = [](const Dim& dim) { return dim.constant().has_value(); };
  if (!tensor || !std::ranges::all_of(tensor->shape, is_number)) {
    fail_at(first, "the dims of a constant must be numbers, but its type is ", type);
  }
  return located_at(first, [&] {
    if (!source.options.stored || !source.cursor.at("stored", 1))
      return read_elements(source.cursor, *tensor, *source.module.strings);
    source.cursor.expect("{");
    source.cursor.next();
    const int64_t number = source.dims.integer();
    source.cursor.expect("}");
    return source.options.stored(number, *tensor);
  });
}

Var BodyReader::expression(Context context) {
  const Cursor::Level level(cursor_);
  return located_at(cursor_.peek(), [&] {
    Var value = primary(context);
    // On a new line, "(" starts a tuple and not a call.
    while (!cursor_.peek().starts_line && (cursor_.at(".") || cursor_.at("("))) {
      if (cursor_.accept(".")) {
        value = field(value);
        continue;
      }
      std::vector<Var> arguments = operands();
      value = believes(context)
                  ? builder_.bind(*context.written, CallClosure{value, std::move(arguments)})
                  : builder_.call_closure(value, std::move(arguments));
    }
    return value;
  });
}

Var BodyReader::primary(Context context) {
  if (cursor_.at(Kind::Value)) {
    const Token& name = cursor_.next();
    const auto found = values_.find(name.describe());
    if (found == values_.end()) fail_at(name, name.describe(), " is not defined here");
    return found->second;
  }
  if (cursor_.accept("(")) return parenthesized();
  if (source_.types.at_tensor()) return read_constant(source_);
  if (cursor_.accept("if")) return branch(context);
  if (cursor_.accept("match")) return match(context);

  // The surroundings say nothing about a value whose field or result is taken.
  const size_t start = cursor_.position();
  if (cursor_.at("closure")) cursor_.skip();
  cursor_.skip();
  if (cursor_.at("[")) cursor_.skip();
  if (cursor_.at("(")) cursor_.skip();
  if (!cursor_.peek().starts_line && (cursor_.at(".") || cursor_.at("("))) context = {};
  cursor_.seek(start);

  if (cursor_.at(Kind::Function)) return call(false, context);
  if (cursor_.at(Kind::Number)) {
    fail_at(cursor_.peek(), "a constant needs a type, as in f32[] {", cursor_.peek().text, "}");
  }
  if (!cursor_.at(Kind::Word)) cursor_.expected("an expression");
  return named_form(context);
}

Var BodyReader::named_form(Context context) {
  if (cursor_.accept("closure")) return call(true, context);
  if (cursor_.accept("fn")) return function_literal();
  if (cursor_.accept("require")) return require();
  if (cursor_.accept("match_shape")) return match_shape(context);
  if (cursor_.accept("match_values")) return match_values();
  if (cursor_.accept("fail")) {
    cursor_.expect("(");
    return builder_.fail(message());
  }
  if (auto lowered = lowered_form(context)) return *lowered;

  const Token& name = cursor_.next();
  for (const DataDefinition& definition : source_.module.data_types) {
    for (int i = 0; i < std::ssize(definition.constructors); ++i) {
      if (definition.constructors[i].name == name.text) return construct(definition, i, context);
    }
  }
  const auto* built_in = std::ranges::find(kPrimitiveNames, name.text);
  const Operator* op = source_.find_operator(name.text);
  if (built_in == kPrimitiveNames.end() && !op) {
    if (cursor_.at("(") && !cursor_.peek().starts_line) {
      fail_at(name, "there is no operator or constructor ", name.describe());
    }
    fail_at(name, "expected an expression, but found ", name.describe(),
            "; the name of a value starts with %");
  }
  const auto read = [&] {
    if (built_in == kPrimitiveNames.end()) return apply(*op, context);
    return primitive(static_cast<Primitive>(built_in - kPrimitiveNames.begin()), context);
  };
  return located_at(name, read, name.text + ": ");
}

Var BodyReader::parenthesized() {
  std::vector<Var> fields;
  bool has_comma = false;
  cursor_.items_until(")", [&] {
    fields.push_back(expression());
    has_comma |= cursor_.at(",");
  });
  return fields.size() == 1 && !has_comma ? fields[0] : builder_.tuple(std::move(fields));
}

Var BodyReader::field(const Var& tuple) {
  const Token& number = cursor_.peek();
  const int64_t index = dims_.integer();
  const auto* type = tuple->type.as<TupleType>();
  if (!type || index < 0 || index >= std::ssize(type->fields)) {
    fail_at(number, "a value of type ", tuple->type, " has no field ", index);
  }
  return builder_.bind(type->fields[index], Field{tuple, static_cast<int>(index)});
}

std::vector<Var> BodyReader::operands() {
  std::vector<Var> values;
  cursor_.expect("(");
  cursor_.items_until(")", [&] { values.push_back(expression()); });
  return values;
}

BodyReader::Arguments BodyReader::arguments() {
  Arguments read;
  cursor_.expect("(");
  cursor_.items_until(")", [&] {
    if (!cursor_.at(Kind::Word) || !cursor_.at("=", 1)) {
      read.operands.push_back(expression());
      return;
    }
    const Token& name = cursor_.next();
    cursor_.next();
    if (read.attributes.contains(name.text)) fail_at(name, name.describe(), " is given twice");
    if (cursor_.at(Kind::String) || dims_.at_new_name()) {
      read.attributes.emplace(name.text, cursor_.next().text);
    } else {
      read.attributes.emplace(name.text, cursor_.at("[") ? dims_.list() : Shape{dims_.dim()});
    }
  });
  return read;
}

BodyReader::Callee BodyReader::callee() {
  const Token& name = cursor_.expect(Kind::Function, "a function, such as @f");
  const auto found = source_.module.functions.find(name.text);
  if (found == source_.module.functions.end()) {
    fail_at(name, "there is no function ", name.describe());
  }
  Callee called{&found->second, cursor_.at("[") ? dims_.list() : Shape(), {}};
  if (called.dims.size() != called.function->dims.size()) {
    fail_at(name, name.describe(), " takes ", called.function->dims.size(), " dims, not ",
            called.dims.size());
  }
  called.arguments = operands();
  return called;
}

Var BodyReader::call(bool makes_closure, Context context) {
  Callee called = callee();
  const std::string& name = called.function->name;
  if (believes(context)) {
    return builder_.bind(*context.written, makes_closure
                                               ? Expr(Closure{name, called.dims, called.arguments})
                                               : Expr(Call{name, called.dims, called.arguments}));
  }
  if (!is_checked_elsewhere_ && !called.function->is_kernel)
    require_in_range(builder_, *called.function, called.dims);
  return makes_closure ? builder_.closure(name, called.dims, called.arguments)
                       : builder_.call(name, called.dims, called.arguments);
}

Var BodyReader::with_known_shape(const Var& value) {
  if (value->type.as<AnyRankType>()) {
    throw Error(
        str("the rank of an operand of type ", value->type, " must be fixed by match_shape"));
  }
  if (is_known_tensor(value->type)) return value;
  Var& known = matched_[value];
  if (!known) known = builder_.match_shape(value);
  return known;
}

Var BodyReader::apply(const Operator& op, Context context) {
  auto [operands, attributes] = arguments();
  if (believes(context)) {
    return builder_.bind(*context.written, Apply{&op, std::move(operands), std::move(attributes)});
  }
  if (function_.is_kernel) {
    std::vector<TensorType> types;
    for (const Var& operand : operands) types.push_back(operand->tensor());
    Type type = result_type(op, op.shape_function(types, attributes));
    return builder_.bind(std::move(type), Apply{&op, std::move(operands), std::move(attributes)});
  }
  for (Var& operand : operands) operand = with_known_shape(operand);
  require_promises(builder_, op, operands, attributes, source_.options.promises);
  return builder_.apply(op, std::move(operands), std::move(attributes));
}

Var BodyReader::primitive(Primitive primitive, Context context) {
  auto [operands, attributes] = arguments();
  Shape dims = primitive_dims(primitive, std::move(attributes));
  if (believes(context)) {
    return builder_.bind(*context.written,
                         Builtin{primitive, std::move(operands), std::move(dims)});
  }
  const size_t count = operands.size();
  Var made = builder_.builtin(primitive, std::move(operands), std::move(dims));

  const auto* wanted = context.expected ? context.expected->type.as<SequenceType>() : nullptr;
  if (primitive != Primitive::SequenceMake || !wanted || !wanted->is_optional) return made;
  if (count > 1) throw Error(str("an optional cannot hold ", count, " values"));
  return builder_.relabel(made, SequenceType{made->type.as<SequenceType>()->element, true}, "");
}

Var BodyReader::construct(const DataDefinition& definition, int index, Context context) {
  std::vector<Var> fields;
  if (cursor_.at("(") && !cursor_.peek().starts_line) fields = operands();
  if (!believes(context)) return builder_.construct(definition.name, index, std::move(fields));
  return builder_.bind(DataType{definition.name}, Construct{index, std::move(fields)});
}

}  // namespace supple::ir::text
