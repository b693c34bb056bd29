#pragma once

#include <optional>

#include "shape/polynomial.h"
#include "shape/prover.h"

namespace supple::shape {

/// A value as high * base + low, with 0 <= low < base. Neither its sign nor its quotient by a
/// multiple of the base depends on `low`.
struct Digits {
  Polynomial high;
  Term base;
  Polynomial low;
};

/// Splits `value` at a base other than 1 that divides `multiple`, if its terms suggest one. A
/// `multiple` of 0 allows every constant.
std::optional<Digits> split_digits(const Polynomial& value, const Term& multiple, Prover& prover);

}  // namespace supple::shape
