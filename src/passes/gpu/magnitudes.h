#pragma once

#include <unordered_map>

#include "ir/ir.h"

namespace supple::passes {

struct Magnitude {
  double size = 1;
  /// Whether it is in the scale of the model's inputs, or of integers, of which nothing is known.
  /// `size` then takes those to be about 1.
  bool is_raw = false;
};

/// Guesses how large the elements of float tensors get, from what the model itself shows: its
/// constants, and operators such as `exp`.
class Magnitudes {
 public:
  explicit Magnitudes(const ir::Module& module);

  Magnitude of(const ir::Var& var);

 private:
  Magnitude of_application(const ir::Var& var);
  double size_from_operands(const ir::Var& var);

  std::unordered_map<ir::Var, Magnitude> known_;
};

}  // namespace supple::passes
