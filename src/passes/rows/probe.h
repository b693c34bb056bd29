#pragma once

#include <optional>
#include <unordered_map>

#include "kernel/expr.h"
#include "passes/rows/typical_sizes.h"

namespace supple::passes {

/// Works out single elements of a block's values from the operators' formulas, as far as positions
/// and constants decide them. It suits masks, which are few operators away from an input.
class Probe {
 public:
  /// The element of a value, where the caller knows it.
  using Given = std::function<std::optional<int64_t>(const Var&, const Shape& index)>;

  /// An element is near `center`: the terms that are not known have a typical size of `spread`.
  struct Estimate {
    double center = 0, spread = 0;
  };

  /// Without `sizes`, estimates are exact or missing.
  explicit Probe(Given given, TypicalSizes* sizes = nullptr)
      : given_(std::move(given)), sizes_(sizes) {}

  std::optional<Estimate> estimate(const Var& var, const Shape& index);
  /// The element as a formula of its position, if no data decides it.
  std::optional<Dim> formula(const Var& var, const Shape& index);

 private:
  kernel::Expr element(const Var& var, const Shape& index);
  kernel::Expr sum(const Var& var, const kernel::Expr& a, const kernel::Expr& b);
  std::optional<Estimate> estimate_of(const kernel::Expr& expr) const;

  Given given_;
  TypicalSizes* sizes_;
  int steps_ = 0;  ///< That are left for the present question.
  std::vector<std::pair<kernel::Expr, Estimate>> sums_;
};

}  // namespace supple::passes
