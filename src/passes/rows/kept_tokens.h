#pragma once

#include "passes/rows/factors.h"

namespace supple::passes {

/// Moves tokens between three forms of a value. *Padded* is the model's own. *Packed* has the kept
/// tokens as one sequence. *Aligned* has each sequence's kept tokens at its start, and its last
/// one repeated up to the length of the longest.
class KeptTokens {
 public:
  explicit KeptTokens(const Tensor& kept);

  /// The extents of the sequences and the positions, in those two forms.
  Shape packed_extents() const { return {1, sequence_.dim(0)}; }
  Shape aligned_extents() const { return row_.shape(); }

  /// `split` is that of the padded value, by the sequences and then the positions.
  Tensor pack(const Tensor& padded, const Split& split) const;
  Tensor pack_aligned(const Tensor& aligned, const Split& split) const;
  Tensor align(const Tensor& packed, const Split& split) const;
  /// It has zeros for the tokens that are not `shown`, all of which are kept.
  Tensor pad(const Tensor& packed, const Split& split, const Tensor& shown) const;

  /// [sequences, 1]: how many tokens each has kept.
  const Tensor& counts() const { return counts_; }
  /// For each aligned token, its padded position.
  Tensor positions() const { return take(position_, 0, row_); }

 private:
  Tensor pick(const Tensor& x, const Split& split, const Tensor& position) const;
  Tensor spread(const Tensor& packed, const Split& split, const Tensor& rows) const;

  Tensor counts_;
  Tensor slot_;                 ///< For each padded token that is kept, its packed row.
  Tensor sequence_, position_;  ///< Of each packed row, in the padded form.
  Tensor row_, rank_;           ///< The packed row of each aligned token, and the reverse.
};

/// `grid`, of [sequences, positions], with those on their axes of `split` and all others 1.
Tensor on_axes(const Tensor& grid, const Split& split);

}  // namespace supple::passes
