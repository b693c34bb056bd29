#pragma once

#include <functional>

#include "schedule/cuda/grid.h"

namespace supple::schedule::cuda {

/// Neighbouring threads of a block that work together, as on a row. Their number is a power of two.
/// All threads of the block must reach `reduce` and `combine`, and no loop may repeat those for
/// more than a warp.
class Team {
 public:
  Team(ThreadBlock& block, Dim size);

  /// This thread's number in it.
  const Dim& member() const { return member_; }

  /// Covers 0 <= i < count, `lanes` at a time.
  void sweep(const Dim& count, int lanes, const Builder::IndexScope& body) const;
  /// Gives every member the combination of `term(i)` for 0 <= i < count.
  Expr reduce(kernel::BinaryOp by, DType type, const Dim& count, int lanes,
              const std::function<Expr(const Dim&)>& term) const;
  /// Gives every member the combination of what each has as its `own`.
  Expr combine(kernel::BinaryOp by, const Expr& own) const;

 private:
  ThreadBlock& block_;
  Builder& builder_;
  Dim size_;
  Dim member_;
};

}  // namespace supple::schedule::cuda
