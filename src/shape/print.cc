// Infix text, with Python's precedence. Building it again from left to right gives the same dim.

#include <algorithm>
#include <string>
#include <vector>

#include "shape/dim.h"
#include "shape/node.h"
#include "shape/polynomial.h"

namespace supple::shape {
namespace {

enum class Precedence : uint8_t { Or, And, Comparison, Sum, Product, Atom };

struct Text {
  std::string text;
  Precedence precedence;

  /// The text as an operand that must bind at least as tightly as `context`.
  std::string within(Precedence context) const {
    return precedence < context ? "(" + text + ")" : text;
  }
};

bool is_comparison(const Dim& dim) {
  return dim.kind() == Kind::IsZero || dim.kind() == Kind::NonNegative;
}

class Printer {
 public:
  explicit Printer(const std::function<std::string(const Dim&)>& name_of) : name_of_(name_of) {}

  Text print(const Dim& dim) const {
    const std::span<const Dim> operands = dim.operands();
    switch (dim.kind()) {
      case Kind::Symbol:
        return {name_of_(dim), Precedence::Atom};
      case Kind::FloorDiv:
        return division(operands, " // ");
      case Kind::Mod:
        return division(operands, " % ");
      case Kind::Min:
        return call("min", operands);
      case Kind::Max:
        return call("max", operands);
      case Kind::Broadcast:
        return call("broadcast", operands);
      case Kind::Select:
        return call("select", operands);
      case Kind::IsZero:
        return is_zero(operands[0]);
      case Kind::NonNegative: {
        const Polynomial value(operands[0]);
        return value.terms().front().coefficient > 0 ? comparison(value, " >= ")
                                                     : comparison(-value - 1, " < ");
      }
      default:
        if (dim.kind() == Kind::Product && std::ranges::all_of(operands, is_comparison)) {
          return {join(operands, " and ", Precedence::Comparison), Precedence::And};
        }
        return sum(Polynomial(dim).terms());
    }
  }

 private:
  std::string join(std::span<const Dim> dims, const char* separator, Precedence context) const {
    std::string text;
    for (const Dim& dim : dims) {
      if (&dim != dims.data()) text += separator;
      text += print(dim).within(context);
    }
    return text;
  }

  Text call(const std::string& function, std::span<const Dim> operands) const {
    return {function + "(" + join(operands, ", ", Precedence::Or) + ")", Precedence::Atom};
  }

  Text division(std::span<const Dim> operands, const char* sign) const {
    return {print(operands[0]).within(Precedence::Product) + sign +
                print(operands[1]).within(Precedence::Atom),
            Precedence::Product};
  }

  Text term(Wide coefficient, std::span<const Dim> factors) const {
    std::string number = coefficient < 0 ? "-" : "";
    number += std::to_string(static_cast<uint64_t>(magnitude(coefficient)));
    if (factors.empty()) return {number, Precedence::Atom};
    if (coefficient == 1 && factors.size() == 1) return print(factors.front());
    const std::string prefix = coefficient == 1 ? "" : coefficient == -1 ? "-" : number + " * ";
    return {prefix + join(factors, " * ", Precedence::Atom), Precedence::Product};
  }

  Text sum(std::vector<Term> terms) const {
    if (terms.empty()) return {"0", Precedence::Atom};
    // "3 - n" reads better than "-n + 3".
    const auto added = std::ranges::find_if(terms, [](const Term& t) { return t.coefficient > 0; });
    if (added != terms.end()) std::rotate(terms.begin(), added, added + 1);

    Text first = term(terms.front().coefficient, terms.front().factors);
    if (terms.size() == 1) return first;
    std::string text = first.within(Precedence::Product);
    for (const auto& [coefficient, factors] : std::span(terms).subspan(1)) {
      const bool subtracts = coefficient < 0 && coefficient != kLowest;
      text += subtracts ? " - " : " + ";
      text += term(subtracts ? -coefficient : coefficient, factors).within(Precedence::Product);
    }
    return {text, Precedence::Sum};
  }

  /// Compares `value` with 0, with its negative terms moved to the right.
  Text comparison(const Polynomial& value, const char* sign) const {
    std::vector<Term> left, right;
    for (const Term& term : value.terms()) {
      const bool moves = term.coefficient < 0 || (term.factors.empty() && right.empty());
      (moves ? right : left)
          .push_back({moves ? -term.coefficient : term.coefficient, term.factors});
    }
    return {sum(left).within(Precedence::Sum) + sign + sum(right).within(Precedence::Sum),
            Precedence::Comparison};
  }

  Text is_zero(const Dim& value) const {
    if (value.kind() == Kind::IsZero) return comparison(Polynomial(value.operands()[0]), " != ");
    if (value.kind() != Kind::Product || !is_condition(value)) {
      return comparison(Polynomial(value), " == ");
    }
    Shape alternatives;
    for (const Dim& factor : value.operands()) alternatives.push_back(negate(factor));
    return {join(alternatives, " or ", Precedence::And), Precedence::Or};
  }

  const std::function<std::string(const Dim&)>& name_of_;
};

}  // namespace

std::string to_string(const Dim& dim, const std::function<std::string(const Dim&)>& name_of) {
  return Printer(name_of).print(dim).text;
}

std::ostream& operator<<(std::ostream& out, const Dim& dim) {
  return out << to_string(dim, [](const Dim& symbol) { return symbol.name(); });
}

std::ostream& operator<<(std::ostream& out, const Shape& shape) {
  out << '[';
  for (size_t i = 0; i < shape.size(); ++i) out << (i > 0 ? ", " : "") << shape[i];
  return out << ']';
}

}  // namespace supple::shape
