#pragma once

#include <compare>
#include <optional>
#include <span>
#include <vector>

#include "shape/dim.h"
#include "shape/interval.h"

/// Formal polynomials over atoms: the dims that are not constants, sums or products. They are the
/// scratch form of the simplifier and the prover, and intern nothing.
namespace supple::shape {

struct Term {
  Wide coefficient = 0;
  std::vector<Dim> factors = {};  ///< Atoms in the order of `compare`, repeated for powers.
  bool operator==(const Term&) const = default;
};

/// A term of a canonical sum, read in place.
struct TermView {
  explicit TermView(const Dim& term);
  int64_t coefficient = 1;
  std::span<const Dim> factors;
};

/// The order of terms: by falling degree, then by factors. Multiplication preserves it, which long
/// division relies on.
std::strong_ordering compare_factors(std::span<const Dim> a, std::span<const Dim> b);

/// The greatest term that divides both. Its coefficient is not negative.
Term common_factor(const Term& a, const Term& b);
/// a / b, where b divides a.
std::optional<Term> cancel(const Term& a, const Term& b);

class Polynomial {
 public:
  Polynomial(Wide constant = 0);  // NOLINT(google-explicit-constructor)
  explicit Polynomial(const Dim& dim);
  explicit Polynomial(Term term);
  /// Orders and merges the terms.
  explicit Polynomial(std::vector<Term> terms);

  /// In order, so a constant comes last. None is 0.
  const std::vector<Term>& terms() const { return terms_; }
  /// The terms that have factors.
  std::span<const Term> variable_terms() const;
  Wide constant_term() const;
  bool is_zero() const { return terms_.empty(); }
  bool is_constant() const { return variable_terms().empty(); }
  /// The greatest term that divides all terms.
  Term content() const;
  Range range() const;

  friend Polynomial operator+(Polynomial a, Polynomial b);
  friend Polynomial operator-(Polynomial a);

 private:
  std::vector<Term> terms_;
};

Polynomial operator-(Polynomial a, Polynomial b);
Polynomial operator*(const Polynomial& a, const Polynomial& b);

struct Division {
  Polynomial quotient, remainder;
};
/// Long division: a == quotient * b + remainder. A term that the first term of `b` does not divide
/// goes to the remainder whole.
Division divide(const Polynomial& a, const Polynomial& b);
Division divide(const Polynomial& a, const Term& b);

/// The canonical dim. Throws `Overflow` where a coefficient does not fit.
Dim to_dim(const Polynomial& polynomial);

}  // namespace supple::shape
