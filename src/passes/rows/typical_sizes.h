#pragma once

#include "passes/values.h"

namespace supple::passes {

/// Estimates the root mean square of each value's elements from the model's constants, taking the
/// terms of a product for unrelated. It is infinite where an input's scale reaches the value, with
/// no norm or table between them.
class TypicalSizes {
 public:
  explicit TypicalSizes(const ir::Block& block);

  double of(const Var& var);

 private:
  double of_application(const Var& var);

  ir::ValueMap<Var, double> known_;
};

}  // namespace supple::passes
