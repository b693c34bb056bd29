#pragma once

#include <optional>

#include "schedule/cuda/product.h"
#include "schedule/cuda/sums.h"

/// What the host's part of an attention shares with its blocks.
namespace supple::schedule::cuda::attention {

inline constexpr int kThreads = 128;

/// Split-K: how the keys of a row are shared among blocks, and what those leave if there are
/// several.
struct Split {
  Dim parts = 1;
  kernel::Buffer sums, largest, totals;
};

struct Plan {
  Plan(const Grid& grid, int rows);

  /// What the sums of a row of a softmax are `scaled` by, given the `total` of its weights relative
  /// to `base`. `row` indexes all axes of the result but the last.
  Expr factor_for(const Elements& elements, const Shape& row, const Expr& base,
                  const Expr& total) const;

  ir::Var anchor, scores;
  std::optional<ir::Softmax> softmax;
  Dim first_key, end_key;
  Product outer, inner;
  Arithmetic of_scores, of_values;
  int rows, columns;  ///< Of a block's results.
  bool is_resident;   ///< Whether its queries stay in shared memory.
  int depth, keys;    ///< Of a tile of keys.
  Split split;
};

inline Expr number(double value) { return kernel::constant(DType::F32, value); }
inline Expr exp(const Expr& x) { return unary(kernel::UnaryOp::Exp, x); }

/// What weights are relative to. While all keys are masked, they must be 0 and not exp(-inf + inf).
Expr base_for(const Expr& largest);
/// A factor of 0 also clears NaN.
Expr scaled(const Expr& sum, const Expr& factor);

/// `position` is the batch, the part of the keys, and the tile of rows and of columns.
void write_block(const Kernel& kernel, ThreadBlock& block, const Plan& plan, const Shape& position);

}  // namespace supple::schedule::cuda::attention
