#pragma once

#include <functional>
#include <optional>

#include "schedule/cuda/attention.h"
#include "schedule/masked_score.h"

namespace supple::schedule::cuda::attention {

/// Tiles of keys, in the order in which a block takes them.
struct Walk {
  Dim count;
  std::function<Dim(const Dim& step)> tile;
  /// No value is read from this key on, if it is given. A cache may hold anything there, even NaN.
  std::optional<Dim> end_key = {};
};

/// A block's part of the tiles of keys, without those that masks hide from all its rows.
class KeyTiles {
 public:
  /// `score` is the input of the softmax in this thread's row, given the key and the raw score.
  /// Without it, no tile is skipped.
  KeyTiles(ThreadBlock& block, const Plan& plan, const Position& position, const OwnScores& own,
           const std::function<Expr(const Dim& key, const Expr& raw)>& score);

  /// Has `take` walk along the tiles that some row sees. Then, if the row's `largest` score so far
  /// or their contents show that the others matter too, along those.
  void walk(const Expr& largest, const std::function<void(const Walk&)>& take) const;

 private:
  /// Consecutive tiles.
  struct Range {
    Dim first, count;
  };

  Range within_limits(const Range& range, const MaskedScore& score);
  Range own_part(const Range& range) const;
  Range without_hidden_ends(const Range& range, const MaskedScore& score);
  Walk skipped() const;
  Expr skipped_tiles_matter(const Expr& largest) const;
  Expr largest_skipped(const Dim& width,
                       const std::function<Expr(const Dim& key, const Dim& k)>& element) const;
  Dim across_block(kernel::BinaryOp by, const Expr& tiles) const;

  Builder& builder_;
  const Plan& plan_;
  const Position& position_;
  const OwnScores& own_;
  Team block_;
  Dim key_;
  Range part_, seen_;
  std::optional<Dim> end_key_;
  bool needs_check_ = false;
  /// The most that this thread's skipped scores can be, if the raw ones are modest, and at all.
  kernel::Variable if_modest_, at_all_;
};

}  // namespace supple::schedule::cuda::attention
