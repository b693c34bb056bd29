#pragma once

#include <functional>
#include <vector>

#include "schedule/cuda/tile.h"

namespace supple::schedule::cuda {

/// How a product multiplies.
struct Arithmetic {
  /// Of the contraction `var`.
  Arithmetic(const Grid& grid, const ir::Var& var);

  DType tile_type;
  bool uses_tensor_cores;
};

/// Results in shared memory.
struct Results {
  /// Takes the memory.
  Results(ThreadBlock& block, DType type, int rows, int columns);

  Dim at(const Dim& row, const Dim& column) const { return row * stride + column; }

  int stride;
  kernel::Buffer buffer;
};

/// A block's tile of a product, shared out among the registers of its threads.
class Sums {
 public:
  /// Zeros, for products of tiles that are laid out like `a` and `b`.
  Sums(ThreadBlock& block, const Arithmetic& arithmetic, const Tile& a, const Tile& b);

  void add_product(const Tile& a, const Tile& b) const;
  /// Replaces each sum by what `change` makes of it and of its row in the tile.
  void update(const std::function<Expr(const Dim& row, const Expr& sum)>& change) const;
  void store(const Results& results) const;

  /// Leaves the sums of the first `rows` in number `slot` of the tiles in `memory`, in an order of
  /// their own.
  void leave(const kernel::Buffer& memory, const Dim& slot, const Dim& rows) const;
  /// Replaces them by the total of what was left in `count` slots from `first` on. Each is
  /// multiplied by the `weight` of its row and number, if that is given.
  void gather(const kernel::Buffer& memory, const Dim& first, const Dim& count, const Dim& rows,
              const std::function<Expr(const Dim& row, const Dim& number)>& weight = nullptr) const;

  /// Gives `finish` each sum that lies within the first `rows` and `columns` of the tile, with
  /// neighbouring columns in neighbouring threads and `lanes` at a time. It reuses shared memory.
  void hand_over(
      const Dim& rows, const Dim& columns, int lanes,
      const std::function<void(const Dim& row, const Dim& column, const Expr& sum)>& finish) const;

 private:
  void add_by_threads(const Tile& a, const Tile& b) const;
  void add_by_warps(const Tile& a, const Tile& b) const;
  std::vector<kernel::Variable> fragment(const Tile& tile, const Dim& first, const Dim& k,
                                         bool is_left) const;
  Dim left_at(const Dim& slot, size_t number) const;
  const kernel::Variable& sum(size_t i, size_t j) const { return sums_[i * columns_.size() + j]; }

  ThreadBlock& block_;
  Builder& builder_;
  Arithmetic arithmetic_;
  int height_, width_;
  Dim warp_row_, warp_column_;  ///< Where the warp's part starts, with tensor cores.
  Shape rows_, columns_;        ///< This thread has the sums where they cross.
  std::vector<kernel::Variable> sums_;
};

}  // namespace supple::schedule::cuda
