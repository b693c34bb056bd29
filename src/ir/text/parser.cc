// Reads a module in three rounds, so that anything may be used before it is defined: the names of
// the data types, then their constructors and the functions' signatures, then the bodies.

#include <algorithm>
#include <set>

#include "ir/text.h"
#include "ir/text/body_reader.h"
#include "ir/text/spelling.h"
#include "ir/traverse.h"

namespace supple::ir {
namespace text {
namespace {

using Kind = Token::Kind;

/// What is kept of a signature until its body is read.
struct Header {
  Function* function;
  std::vector<WrittenParameter> parameters;
  size_t result_position;
};

void expect_values_exist(const Token& name, const Type& type) {
  located_at(name, [&] { ir::expect_values_exist(name.describe(), type); });
}

void declare_data_types(Source& source) {
  Cursor& cursor = source.cursor;
  while (!cursor.at(Kind::End)) {
    if (cursor.at("type") && cursor.at("{", 2) && cursor.peek(1).kind == Kind::Word) {
      source.types.declare(cursor.peek(1));
    }
    cursor.skip();
  }
  cursor.seek(0);
}

void read_data_type(Source& source, std::set<std::string>& constructor_names) {
  Cursor& cursor = source.cursor;
  const Token& type_name = cursor.expect(Kind::Word, "the name of a type");
  DataDefinition definition{type_name.text, {}};
  cursor.expect("{");
  while (!cursor.accept("}")) {
    const Token& name = cursor.expect(Kind::Word, "a constructor");
    if (source.find_operator(name.text) || !constructor_names.insert(name.text).second) {
      fail_at(name, "there is already an operator or a constructor named ", name.describe());
    }
    definition.constructors.push_back({name.text, {}});
    if (cursor.accept("(")) {
      std::vector<Type>& fields = definition.constructors.back().fields;
      cursor.items_until(")", [&] { fields.push_back(source.types.type()); });
      expect_values_exist(name, TupleType{fields});
    }
    if (!cursor.accept(",") && !cursor.peek().starts_line && !cursor.at("}")) {
      cursor.expected("',' or '}'");
    }
  }
  if (definition.constructors.empty()) fail_at(type_name, "a type needs a constructor");
  source.module.data_types.push_back(std::move(definition));
}

/// Reads the result of @main, a tuple whose fields may have labels.
std::pair<TupleType, std::vector<Port>> read_outputs(Source& source) {
  Cursor& cursor = source.cursor;
  TupleType type;
  std::vector<Port> ports;
  if (!cursor.accept("(")) cursor.expected("a tuple of outputs, such as (y: f32[4])");
  cursor.items_until(")", [&] {
    const Token& first = cursor.peek();
    std::string name = str("output", ports.size());
    if ((cursor.at(Kind::Word) || cursor.at(Kind::String)) && cursor.at(":", 1)) {
      name = cursor.next().text;
      cursor.next();
    }
    if (std::ranges::count(ports, name, &Port::name) > 0) {
      fail_at(first, "there is already an output named '", name, "'");
    }
    type.fields.push_back(source.types.type());
    ports.push_back({name, axis_names(type.fields.back())});
  });
  return {type, ports};
}

/// Makes a port of `parameter`, and leaves it a type without named dims.
Port make_input(WrittenParameter& parameter) {
  const Token& name = *parameter.name;
  const Type written = parameter.var->type;
  const Type type = without_names(written);
  expect_values_exist(name, type);
  if (type != written && !type.as<TensorType>()) {
    fail_at(name, "only a tensor can name its dims here; write ", type);
  }
  if (parameter.default_value && !fits(parameter.default_value->type, type)) {
    fail_at(name, "the default of ", name.describe(), " must be ", type, ", but is ",
            parameter.default_value->type);
  }
  parameter.var = make_parameter(type, name.text);
  return {name.text, axis_names(written), parameter.default_value};
}

Header read_signature(Source& source, bool is_kernel) {
  Cursor& cursor = source.cursor;
  const Token& name = cursor.expect(Kind::Function, "the name of a function, such as @f");
  const auto [entry, is_new] = source.module.functions.try_emplace(name.text);
  if (!is_new) fail_at(name, "there is already a function ", name.describe());
  Function& function = entry->second = {.name = name.text, .is_kernel = is_kernel};

  const bool is_main = name.text == "main";
  if (is_main && (is_kernel || cursor.at("["))) {
    fail_at(name, "@main is a def without dims; its parameters may name their own");
  }
  if (cursor.accept("[")) {
    cursor.items_until("]", [&] { function.dims.push_back(source.dims.declare(kSizeRange)); });
  }
  source.dims.binds_on_use = is_main;
  Header header{&function, read_parameters(source, is_main), 0};
  source.dims.binds_on_use = false;
  for (WrittenParameter& parameter : header.parameters) {
    if (is_main) source.module.inputs.push_back(make_input(parameter));
    function.parameters.push_back(parameter.var);
  }

  cursor.expect("->");
  header.result_position = cursor.position();
  if (is_main) {
    auto [type, ports] = read_outputs(source);
    function.result = without_names(type);
    source.module.outputs = std::move(ports);
  } else {
    function.result = source.types.type();
  }
  if (!cursor.at("{")) cursor.expected("'{'");
  cursor.skip();
  source.dims.scope.clear();
  return header;
}

void read_body(Source& source, const Header& header) {
  Function& function = *header.function;
  const bool is_main = function.name == "main";
  source.dims.scope.clear();
  for (const Dim& dim : function.dims) source.dims.scope[dim.name()] = dim;

  // The types are read again, now that their premises can be checked and @main's names bound.
  BodyReader reader(source, function);
  function.body = reader.body([&] {
    for (size_t i = 0; i < header.parameters.size(); ++i) {
      const WrittenParameter& parameter = header.parameters[i];
      const bool names_dims = is_main && !source.module.inputs[i].axis_names.empty();
      source.cursor.seek(parameter.type_position);
      if (!names_dims) source.types.type();
      reader.define(*parameter.name, names_dims ? reader.match_input(*parameter.name, parameter.var)
                                                : parameter.var);
    }
    source.cursor.seek(header.result_position);
    return BodyReader::Expected{is_main ? read_outputs(source).first : source.types.type(),
                                "the result of @" + function.name};
  });
}

}  // namespace
}  // namespace text

Module parse(std::string_view text, const OperatorTable& operators, const ParseOptions& options) {
  text::Source source(text, operators, options);
  text::Cursor& cursor = source.cursor;
  text::declare_data_types(source);

  std::set<std::string> constructor_names;
  std::vector<text::Header> headers;
  while (!cursor.at(text::Kind::End)) {
    const bool on_device = cursor.at("kernel", 1) && source.accept_lowered("device");
    const bool is_kernel = source.accept_lowered("kernel");
    if (is_kernel || cursor.accept("def")) {
      headers.push_back(text::read_signature(source, is_kernel));
      headers.back().function->on_device = on_device;
    } else if (cursor.accept("type")) {
      text::read_data_type(source, constructor_names);
    } else {
      cursor.expected("def, kernel or type");
    }
  }
  for (const text::Header& header : headers) text::read_body(source, header);
  return std::move(source.module);
}

}  // namespace supple::ir
