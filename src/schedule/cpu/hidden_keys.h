#pragma once

#include "schedule/cpu/loops.h"

/// Which keys of an attention its masks hide from a block of rows.
namespace supple::schedule::cpu {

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

/// The keys that some row of a block may see.
struct SeenKeys {
  Dim first, end;
  /// No score outside them is larger. It is minus infinity, unless a mask has a finite penalty.
  Expr hidden;
};

/// Gives `body` each row's formula, in a loop.
using ForEachRow =
    std::function<void(const Dim& key, const std::function<void(const MaskedScore&)>& body)>;

/// Narrows `keys` to whole vectors of `width`, for the rows of a block. Where `searches` holds,
/// that includes masks that must be read, given a bound on the `size` of the raw scores.
SeenKeys find_seen_keys(Builder& builder, const Span& keys, int width, const ForEachRow& rows,
                        const Dim& searches, const Expr& size);

/// The limits of one row, within 0 and `keys`.
std::pair<Expr, Expr> limits_of(const MaskedScore& row, const Dim& keys);

}  // namespace supple::schedule::cpu
