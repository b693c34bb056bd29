// Reads the forms that check dims or bind them.

#include <algorithm>
#include <utility>

#include "ir/text/body_reader.h"
#include "ir/text/spelling.h"

namespace supple::ir::text {
namespace {

size_t count_places(const std::string& text) {
  size_t count = 0;
  for (size_t at = text.find("{}"); at != std::string::npos; at = text.find("{}", at + 2)) ++count;
  return count;
}

}  // namespace

Message BodyReader::message() {
  const Token& text = cursor_.expect(Token::Kind::String, "a message in quotes");
  Message message{text.text, {}};
  if (!cursor_.at(")")) cursor_.expect(",");
  cursor_.items_until(")", [&] { message.values.push_back(dims_.dim()); });
  if (const size_t places = count_places(text.text); places != message.values.size()) {
    fail_at(text, "the message has ", places, " of {}, but ", message.values.size(),
            " dims follow it");
  }
  return message;
}

Check BodyReader::check() {
  cursor_.expect("(");
  const Dim condition = dims_.condition();
  cursor_.expect(",");
  return {condition, message()};
}

Var BodyReader::require() {
  const Check made = check();
  Var var = builder_.bind(TupleType{}, Require{made});
  builder_.assume(made.condition);
  return var;
}

std::vector<Check> BodyReader::premises_of(const std::function<void()>& read) {
  std::vector<Check> premises;
  auto outer =
      std::exchange(dims_.on_premise, [&](Check check) { premises.push_back(std::move(check)); });
  read();
  dims_.on_premise = std::move(outer);
  return premises;
}

Var BodyReader::match_shape(Context context) {
  cursor_.expect("(");
  const Token& name = cursor_.peek();
  const Var value = expression();
  cursor_.expect(")");
  cursor_.expect(":");
  return match_pattern(name, value, std::string(context.hint));
}

Var BodyReader::match_input(const Token& name, const Var& parameter) {
  builder_.origins = {str("input '", name.text, "'")};
  return located_at(name, [&] { return match_pattern(name, parameter, ""); });
}

Var BodyReader::match_pattern(const Token& name, const Var& value, const std::string& hint) {
  const auto* before = value->type.as<TensorType>();
  Pattern pattern{{source_.types.open_tensor(), {}}};
  const auto read_axis = [&] {
    const size_t axis = pattern.type.shape.size();
    const bool is_known =
        before && axis < before->shape.size() && before->shape[axis] != unknown_dim();
    const bool is_new = dims_.at_new_name();
    if (is_new && is_known && cursor_.at("in", 1)) {
      fail_at(cursor_.peek(), "this axis is known to be ", before->shape[axis],
              "; use require to limit it");
    }
    pattern.binds.push_back(is_new && !is_known);
    Dim dim = is_new ? declare_matched(kSizeRange) : source_.types.axis();
    if (is_new && is_known) dim = dims_.scope[dim.name()] = before->shape[axis];
    pattern.type.shape.push_back(dim);
  };
  pattern.premises = premises_of([&] { cursor_.items_until("]", read_axis); });
  const std::string what = name.kind == Token::Kind::Value ? name.describe() : "the value";
  return located_at(name, [&] {
    return ir::match_pattern(builder_, value, std::move(pattern), what, hint,
                             is_checked_elsewhere_);
  });
}

Dim BodyReader::declare_matched(shape::Range usual) {
  return source_.options.is_saved ? dims_.declare(usual) : dims_.declare_matched(usual);
}

Var BodyReader::match_values() {
  const ShapeKind kind =
      source_.options.allows_lowered && cursor_.at("<") ? shape_kind() : ShapeKind::DataDependent;
  cursor_.expect("(");
  const Var value = expression();
  cursor_.expect(")");
  const auto* type = value->type.as<TensorType>();
  const auto count = is_known_tensor(value->type)
                         ? builder_.simplify(product(type->shape)).constant()
                         : std::nullopt;
  if (!type || is_float(type->dtype) || (!count && !is_checked_elsewhere_)) {
    throw Error(str("match_values needs a fixed number of integers, but got ", value->type));
  }
  Shape symbols;
  cursor_.expect(":");
  cursor_.expect("[");
  const auto read = [&] { symbols.push_back(declare_matched(element_range(type->dtype))); };
  std::vector<Check> checks = premises_of([&] { cursor_.items_until("]", read); });
  if (count && std::ssize(symbols) != *count) {
    throw Error(str(value->type, " has ", *count, " elements, not ", symbols.size()));
  }
  Var matched = builder_.bind(TupleType{}, MatchValues{value, std::move(symbols), kind});
  for (Check& check : checks) builder_.require(check.condition, std::move(check.message));
  return matched;
}

}  // namespace supple::ir::text
