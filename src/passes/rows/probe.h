#pragma once

#include <optional>
#include <unordered_map>

#include <functional>
#include "kernel/expr.h"
#include "passes/rows/typical_sizes.h"

namespace supple::passes {

/// Works out single elements of a block's values from the operators' formulas, as far as positions
/// and constants decide them. It suits masks, which are few operators away from an input.
class Probe {
 public:
  /// What the caller knows about values. Each part may be missing.
  struct Knowledge {
    std::function<std::optional<int64_t>(const Var&, const Shape& index)> element = {};
    /// Whether a product of 0 and any of its elements is 0.
    std::function<bool(const Var&)> is_finite = {};
    /// Without these, an estimate is exact or missing.
    TypicalSizes* sizes = nullptr;
  };

  /// An element is near `center`: the terms that are not known have a typical size of `spread`.
  struct Estimate {
    double center = 0, spread = 0;
  };

  explicit Probe(Knowledge known) : known_(std::move(known)) {}

  std::optional<Estimate> estimate(const Var& var, const Shape& index);
  /// The element as a formula of its position, if no data decides it.
  std::optional<Dim> formula(const Var& var, const Shape& index);

 private:
  kernel::Expr element(const Var& var, const Shape& index);
  kernel::Expr sum(const Var& var, const kernel::Expr& a, const kernel::Expr& b);
  kernel::Expr product_of(const Var& var, const kernel::Expr& a, const kernel::Expr& b) const;
  std::optional<Estimate> estimate_of(const kernel::Expr& expr) const;

  Knowledge known_;
  int steps_ = 0;  ///< That are left for the present question.
  std::vector<std::pair<kernel::Expr, Estimate>> sums_;
};

}  // namespace supple::passes
