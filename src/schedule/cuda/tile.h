#pragma once

#include <functional>

#include "schedule/cuda/grid.h"

/// The operands of a product, on their way through shared memory. Both are indexed by an *outer*
/// position, which is a row of the left one and a column of the right one, and then by depth.
namespace supple::schedule::cuda {

struct Operand {
  Dim outer, depth;
  std::function<Expr(const Dim& i, const Dim& k)> element;  ///< In its `compute_type`.
  bool is_left;
  int run = 1;  ///< So many positions of the depth share a word of memory.
};

/// Part of an operand in shared memory. Its lines are padded so that they start in different banks.
struct Tile {
  /// Takes shared memory for `slots` of them.
  Tile(ThreadBlock& block, DType type, int outer, int depth, bool along_depth, int slots = 1);

  Tile in_slot(const Dim& slot) const;
  Dim at(const Dim& i, const Dim& k) const;

  int outer, depth;
  bool along_depth;  ///< Whether a line of memory runs along the depth.
  int stride;
  kernel::Buffer buffer;
  Dim origin = 0;
};

/// Whether more of the operand's loads run along its depth than across it.
bool lies_along_depth(const Operand& operand, DType type);

/// Has the block fill `tile` with the operand from position (`first`, `k`) on, and with zeros
/// beyond its ends or unless `is_wanted`. Both positions are multiples of the tile's sizes, and
/// inside the operand if it is wanted. What is a plain copy happens in the background, and is
/// complete only once it is committed and awaited.
void fetch(ThreadBlock& block, const Tile& tile, const Operand& operand, const Dim& first,
           const Dim& k, const Dim& is_wanted = 1);

/// The same in two steps, for small tiles. What is no plain copy waits in registers until the
/// result is called, so that work in between hides the time that its loads take.
Builder::Scope begin_fetch(ThreadBlock& block, const Tile& tile, const Operand& operand,
                           const Dim& first, const Dim& k, const Dim& is_wanted);

}  // namespace supple::schedule::cuda
