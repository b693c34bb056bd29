#pragma once

#include <optional>

#include "schedule/elements.h"
#include "schedule/schedule.h"

namespace supple::schedule::cpu {

/// What the code of a micro-kernel depends on: a packing, and the types of the operands. The target
/// adds only how many registers there are, so weights that are packed for another machine still
/// multiply right.
struct GemmFormat {
  /// That of a contraction. A right operand that only the run has is packed for this `target`.
  GemmFormat(const target::Target& target, const ir::Var& contraction);

  int width() const { return static_cast<int>(packing.width); }
  int panel_vectors() const { return packing.kernel->vectors; }
  int lanes() const { return width() / panel_vectors(); }
  /// How many positions of the depth are one step: more than one for a `kernel::Dot`.
  int64_t group() const { return packing.format().positions; }
  /// Elements of `right` in one step of a panel.
  int step_elements() const { return width() / packing.format().columns; }
  /// Steps of a panel that share a scale.
  int64_t block_steps() const { return (packing.block.value_or(1) + group() - 1) / group(); }
  /// Where `step` starts in a row of the left operand, in the elements that a micro-kernel reads.
  Dim left_offset(const Dim& step) const;
  /// An element of the left operand, as the micro-kernel reads it.
  Expr as_left(const Expr& element) const {
    return packing.kernel->left ? ops::moved_into(left, element) : element;
  }
  /// Two formats whose micro-kernels differ have different names.
  std::string name() const;

  ops::Packing packing;
  DType left, right, sums;
  std::optional<DType> scales, zeros;
  /// Positions of the left operand that are rounded together, if it is rounded; else 0.
  int64_t run = 0;
  int tile_rows, tile_panels;  ///< Of the largest tile.
  bool has_native_width;
  /// Whether tables say where the rows of the left operand start, and where their steps lie.
  bool is_indirect = false;
};

}  // namespace supple::schedule::cpu
