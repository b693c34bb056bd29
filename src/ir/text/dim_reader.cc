#include "ir/text/dim_reader.h"

#include <charconv>
#include <span>

#include "ir/text/spelling.h"

namespace supple::ir::text {
namespace {

struct Binary {
  std::string_view name;
  Dim (*build)(const Dim&, const Dim&);
};

constexpr Binary kComparisons[] = {{"==", shape::eq}, {"!=", shape::ne}, {"<", shape::lt},
                                   {"<=", shape::le}, {">", shape::gt},  {">=", shape::ge}};
constexpr Binary kAdditive[] = {{"+", shape::operator+ }, {"-", shape::operator- } };
constexpr Binary kMultiplicative[] = {
    {"*", shape::operator* }, {"//", shape::operator/ }, {"%", shape::operator% } };
constexpr Binary kSets[] = {
    {"min", shape::min}, {"max", shape::max}, {"broadcast", shape::broadcast}};

const Binary* accept_one(Cursor& cursor, std::span<const Binary> choices) {
  for (const Binary& choice : choices) {
    if (cursor.accept(choice.name)) return &choice;
  }
  return nullptr;
}

}  // namespace

Dim DimReader::dim() {
  return located_at(cursor_.peek(), [&] {
    Dim result = conjunction();
    while (cursor_.accept("or")) result = either(result, conjunction());
    return result;
  });
}

Dim DimReader::condition() {
  const Dim value = dim();
  return value.range().min >= 0 && value.range().max <= 1 ? value : ne(value, 0);
}

Dim DimReader::conjunction() {
  Dim result = comparison();
  while (cursor_.accept("and")) result = both(result, comparison());
  return result;
}

Dim DimReader::comparison() {
  const Dim left = sum();
  const Binary* relation = accept_one(cursor_, kComparisons);
  return relation ? relation->build(left, sum()) : left;
}

Dim DimReader::sum() {
  Dim result = term();
  while (const Binary* sign = accept_one(cursor_, kAdditive)) result = sign->build(result, term());
  return result;
}

Dim DimReader::term() {
  Dim result = factor();
  while (const Binary* sign = accept_one(cursor_, kMultiplicative)) {
    result = sign->build(result, factor());
  }
  return result;
}

Dim DimReader::factor() {
  const Cursor::Level level(cursor_);
  if (cursor_.peek(cursor_.at("-") ? 1 : 0).kind == Token::Kind::Number) return integer();
  if (cursor_.accept("-")) return -factor();
  if (cursor_.accept("(")) {
    Dim inner = dim();
    cursor_.expect(")");
    return inner;
  }
  if (cursor_.at(Token::Kind::Value)) {
    fail_at(cursor_.peek(), "expected a dim, but ", cursor_.peek().describe(),
            " is a value; match_values gives a value's elements as dims");
  }
  if (!cursor_.at(Token::Kind::Word)) cursor_.expected("a dim");
  const Token& name = cursor_.peek();
  if (is_reserved(name.text)) return function();
  if (const auto found = scope.find(name.text); found != scope.end()) {
    cursor_.next();
    return found->second;
  }
  if (!binds_on_use) fail_at(name, "no dim is named ", name.describe(), " here");
  return declare(kSizeRange);
}

Dim DimReader::function() {
  const Token& name = cursor_.peek();
  const Binary* set = accept_one(cursor_, kSets);
  if (!set && !cursor_.accept("select")) cursor_.expected("a dim");
  Shape operands;
  cursor_.expect("(");
  cursor_.items_until(")", [&] { operands.push_back(dim()); });
  if (set ? operands.size() < 2 : operands.size() != 3) {
    fail_at(name, name.text, " takes ", set ? "2 or more" : "3", " dims, not ", operands.size());
  }
  if (!set) return select(operands[0], operands[1], operands[2]);
  Dim result = operands[0];
  for (const Dim& operand : std::span(operands).subspan(1)) {
    if (set->name == "broadcast" && on_premise) {
      on_premise({either(eq(result, operand), either(eq(result, 1), eq(operand, 1))),
                  message("cannot broadcast ", result, " with ", operand)});
    }
    result = set->build(result, operand);
  }
  return result;
}

Shape DimReader::list() {
  Shape dims;
  cursor_.expect("[");
  cursor_.items_until("]", [&] { dims.push_back(dim()); });
  return dims;
}

int64_t DimReader::integer() {
  const Token& first = cursor_.peek();
  std::string text = cursor_.accept("-") ? "-" : "";
  text += cursor_.expect(Token::Kind::Number, "an integer").text;
  int64_t value = 0;
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data(), end, value);
  if (stop != end) fail_at(first, "expected an integer, but found '", text, "'");
  if (error != std::errc()) fail_at(first, text, " does not fit in 64 bits");
  return value;
}

int64_t DimReader::bound() {
  if (!cursor_.at("inf", cursor_.at("-") ? 1 : 0)) return integer();
  const bool is_negative = cursor_.accept("-");
  cursor_.next();
  return is_negative ? kFullRange.min : kFullRange.max;
}

bool DimReader::at_new_name() const {
  const std::string& name = cursor_.peek().text;
  return cursor_.at(Token::Kind::Word) && !scope.contains(name) &&
         (cursor_.at(",", 1) || cursor_.at("]", 1) || cursor_.at(")", 1) || cursor_.at("in", 1));
}

Dim DimReader::new_symbol(shape::Range usual) {
  const Token& name = cursor_.expect(Token::Kind::Word, "a name for a dim");
  if (is_reserved(name.text)) fail_at(name, name.describe(), " cannot be the name of a dim");
  if (scope.contains(name.text)) fail_at(name, "there is already a dim named ", name.describe());
  if (!cursor_.accept("in")) return Dim::symbol(name.text, usual);
  cursor_.expect("[");
  const int64_t low = bound();
  cursor_.expect(",");
  const int64_t high = bound();
  cursor_.expect("]");
  if (low > high) fail_at(name, "the range of ", name.describe(), " is empty");
  return Dim::symbol(name.text, {low, high});
}

Dim DimReader::declare(shape::Range usual) {
  const Dim symbol = new_symbol(usual);
  return scope[symbol.name()] = symbol;
}

void DimReader::define() {
  const std::string name = new_symbol(kFullRange).name();
  cursor_.expect("=");
  scope.emplace(name, dim());
}

Dim DimReader::declare_matched(shape::Range usual) {
  const Dim written = new_symbol(usual);
  const Dim symbol = Dim::symbol(written.name(), usual);
  const auto bound = [&](const Dim& holds, const char* side, int64_t limit) {
    on_premise(
        {holds, message(symbol.name(), " must be at ", side, Dim(limit), ", but is ", symbol)});
  };
  const auto [low, high] = written.range();
  // A comparison subtracts, which could overflow if the symbol were not clamped.
  if (low > usual.min) bound(ge(clamp(symbol, low - 1, low), low), "least ", low);
  if (high < usual.max) bound(le(clamp(symbol, high, high + 1), high), "most ", high);
  return scope[symbol.name()] = symbol;
}

}  // namespace supple::ir::text
