#pragma once

#include <functional>
#include <utility>
#include <vector>

#include "schedule/kernel.h"

/// What the formula of an attention's scores tells about the keys that its masks hide.
namespace supple::schedule {

/// A key whose score cannot exceed this is taken for hidden, until the row's peak is known.
inline constexpr double kLikelyHidden = -1000;
/// The weight of a score so far below its row's peak is 0.
inline constexpr double kNoWeight = 104;
/// Where it does not pay to measure the raw scores, they are taken to be below this.
inline constexpr double kAnyScore = 1e30;

/// The input of a softmax in one row, as a formula of the key and of the raw score.
class MaskedScore {
 public:
  /// `element` is given what stands for the raw score.
  MaskedScore(const Dim& key, const std::function<Expr(const Expr& score)>& element);

  /// Outside these, which may lie beyond the keys, comparisons of positions make it minus infinity.
  const std::vector<Expr>& firsts() const { return firsts_; }
  const std::vector<Expr>& ends() const { return ends_; }
  bool has_limits() const { return !comparisons_.empty(); }

  /// Whether a mask may hide further keys, and `at_most` can tell which.
  bool has_other_masks() const { return has_other_masks_; }
  /// The most that it can be, for a raw score no larger than `size` either way.
  Expr at_most(const Expr& size) const;
  /// With `score` put in. Each comparison of positions is replaced by `is_within`, if that is
  /// given.
  Expr with(const Expr& score, const Expr& is_within = {}) const;

 private:
  void find_limits(const Expr& value);
  /// The key is hidden unless `condition` has the value `holds`.
  void add_limits(const Expr& condition, bool holds);
  bool has_score(const Expr& value) const;
  bool is_monotone(const Expr& value) const;

  Dim key_;
  Expr score_, element_;
  std::vector<Expr> firsts_, ends_;
  std::vector<std::pair<Expr, bool>> comparisons_;  ///< Each with its value within the limits.
  bool has_other_masks_ = false;
};

/// The limits of one row, within 0 and `keys`.
std::pair<Expr, Expr> limits_of(const MaskedScore& row, const Dim& keys);

/// Whether a skipped key or value that is not finite must reach the result. A softmax that is
/// spelled out multiplies hidden values by 0, which NaN survives. ONNX's operators for attention
/// leave that open.
inline bool spreads_nan(const ir::Softmax& softmax) { return !softmax.zeros_masked_rows; }

}  // namespace supple::schedule
