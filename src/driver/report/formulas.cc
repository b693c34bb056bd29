#include "driver/report/formulas.h"

#include <algorithm>
#include <array>

#include "driver/tools.h"
#include "ir/text/dim_reader.h"

namespace supple::report {
namespace {

using shape::Kind;

constexpr size_t kLongestPart = 44;
constexpr size_t kLongestSize = 72;

/// The functions of formulas, and the words that Python would not read as names.
constexpr auto kReserved = std::to_array<std::string_view>(
    {"min",  "max",    "select", "broadcast", "False",   "None",     "True",     "and",
     "as",   "assert", "async",  "await",     "break",   "class",    "continue", "def",
     "del",  "elif",   "else",   "except",    "finally", "for",      "from",     "global",
     "if",   "import", "in",     "is",        "lambda",  "nonlocal", "not",      "or",
     "pass", "raise",  "return", "try",       "while",   "with",     "yield"});

std::string identifier(const std::string& wish) {
  std::string name;
  for (const char c : wish) {
    if ((c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9')) {
      name += c;
    } else if (!name.empty() && name.back() != '_') {
      name += '_';
    }
  }
  if (name.ends_with('_')) name.pop_back();
  if (name.empty() || name[0] <= '9') name.insert(0, "d");
  return std::ranges::count(kReserved, name) > 0 ? name + "_dim" : name;
}

bool is_arithmetic_atom(const Dim& dim) {
  return is_atom(dim) && dim.kind() != Kind::IsZero && dim.kind() != Kind::NonNegative;
}

/// A comparison's text, with its sign in words if that is its only one.
std::string spoken(const Dim& comparison, bool is_demand) {
  static constexpr std::array<std::array<std::string_view, 3>, 4> kSigns = {{
      {" == ", " is ", " must be "},
      {" != ", " is not ", " must not be "},
      {" >= ", " is at least ", " must be at least "},
      {" < ", " is less than ", " must be less than "},
  }};
  std::string text = str(comparison);
  const auto count = std::ranges::count(text, '=') + 2 * std::ranges::count(text, '<') +
                     std::ranges::count(text, '>') + std::ranges::count(text, '!');
  for (const auto& [sign, statement, demand] : kSigns) {
    const size_t place = text.find(sign);
    if (count == 2 && place != std::string::npos)
      return text.replace(place, sign.size(), is_demand ? demand : statement);
  }
  return is_demand ? text + " must hold" : text;
}

}  // namespace

Dim Formulas::named(const std::string& wish, shape::Range range) {
  const std::string stem = identifier(wish);
  std::string name = stem;
  while (!names_.insert(name).second) name = str(stem, "_", ++repeats_[stem] + 1);
  return Dim::symbol(name, range);
}

std::string Formulas::declare(const Dim& symbol, const std::string& wish, shape::Range range) {
  return (shown_[symbol] = named(wish, range)).name();
}

void Formulas::collect_atoms(const Dim& dim, shape::Substitution& atoms) {
  for (const Dim& operand : dim.operands()) {
    if (is_arithmetic_atom(operand)) {
      atoms.emplace(operand, with_names(operand));
    } else {
      collect_atoms(operand, atoms);
    }
  }
}

Dim Formulas::abbreviation(const Dim& made, const std::string& wish) {
  const auto [entry, is_new] = abbreviation_of_.emplace(made, 0);
  if (is_new) {
    entry->second = named(wish.empty() ? str("t", ++numbered_) : wish, made.range());
    abbreviations_.emplace_back(entry->second, made);
  }
  return entry->second;
}

void Formulas::abbreviate(const Dim& dim, const std::string& wish) {
  const Dim own = restate_(dim);
  if (own.operands().empty() || shown_.contains(own)) return;
  shape::Substitution atoms;
  collect_atoms(own, atoms);
  const Dim made = substitute(own, atoms);
  if (!made.operands().empty()) shown_[own] = abbreviation(made, wish);
}

Dim Formulas::size(const Dim& dim) {
  const Dim made = shown(dim);
  return !made.is_symbol() && str(made).size() > kLongestSize ? abbreviation(made) : made;
}

Dim Formulas::with_names(const Dim& dim) {
  if (dim.constant() || dim == ir::unknown_dim()) return dim;
  if (const auto found = shown_.find(dim); found != shown_.end()) return found->second;
  if (dim.is_symbol()) return shown_[dim] = named(dim.name(), dim.range());
  shape::Substitution atoms;
  collect_atoms(dim, atoms);
  Dim made = substitute(dim, atoms);
  if (is_arithmetic_atom(dim) && !made.is_symbol() && str(made).size() > kLongestPart)
    made = abbreviation(made);
  return shown_[dim] = made;
}

std::string Formulas::text(const ir::Type& type) {
  const auto listed = [&](const std::vector<ir::Type>& types) {
    std::string all;
    for (const ir::Type& each : types) all += (all.empty() ? "" : ", ") + text(each);
    return all;
  };
  if (const auto* tensor = type.as<ir::TensorType>()) {
    Shape shape = tensor->shape;
    for (Dim& dim : shape) dim = size(dim);
    return str(tensor->dtype, shape);
  }
  if (const auto* any = type.as<ir::AnyRankType>()) return str(any->dtype, "[...]");
  if (const auto* tuple = type.as<ir::TupleType>()) return "(" + listed(tuple->fields) + ")";
  if (const auto* sequence = type.as<ir::SequenceType>())
    return (sequence->is_optional ? "optional<" : "sequence<") + listed(sequence->element) + ">";
  return str(map_dims(type, [&](const Dim& dim) { return size(dim); }));
}

std::string in_words(const Dim& condition) {
  const Dim opposite = negate(condition);
  if (opposite.kind() != Kind::Product) return spoken(condition, true);
  // The alternative with the most symbols is the rule, and the others are its exceptions.
  Shape options;
  for (const Dim& factor : opposite.operands()) options.push_back(negate(factor));
  const auto rule =
      std::ranges::max_element(options, {}, [](const Dim& each) { return symbols(each).size(); });
  std::rotate(options.begin(), rule, rule + 1);
  std::string text = spoken(options[0], true);
  for (size_t i = 1; i < options.size(); ++i)
    text += (i == 1 ? ", unless " : " or ") + spoken(options[i], false);
  return text;
}

std::optional<int64_t> evaluate_formula(
    std::string_view formula,
    const std::function<std::optional<int64_t>(const std::string&)>& size_of) {
  using ir::text::Token;
  std::vector<Token> tokens = ir::text::tokenize(formula);
  decltype(ir::text::DimReader::scope) scope;
  // A size beyond any axis, as a slice's "to the end" is, goes in after the choices that its sign
  // settles, so that an arm which is not taken cannot overflow.
  shape::Substitution huge;
  for (Token& token : tokens) {
    if (token.kind != Token::Kind::Word || std::ranges::count(kReserved, token.text) > 0) continue;
    const std::optional<int64_t> size = size_of(token.text);
    token.text += "'";  // A report may use a name that the IR's text reserves, such as "rank".
    Dim value = size ? Dim(*size) : Dim::symbol(token.text, {});
    if (size && *size > shape::kMaxExtent) {
      value = Dim::symbol(token.text, {.min = shape::kMaxExtent + 1});
      huge.emplace(value, *size);
    }
    scope.emplace(token.text, value);
  }
  ir::text::Cursor cursor(std::move(tokens));
  ir::text::DimReader reader(cursor);
  reader.scope = std::move(scope);
  try {
    const Dim value = reader.dim();
    cursor.expect(Token::Kind::End, "the end of the formula");
    return substitute(value, huge).constant();
  } catch (const Error& error) {
    throw Error(str("cannot evaluate '", formula, "': ", error.what()));
  }
}

}  // namespace supple::report
