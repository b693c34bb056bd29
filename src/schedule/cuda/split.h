#pragma once

#include "schedule/cuda/grid.h"

namespace supple::schedule::cuda {

/// Split-K: several blocks share the depth of one tile. Each leaves its sums in memory, and the one
/// that is done last gathers them, so that no second launch is needed. It takes the parts in order,
/// and so the result does not depend on which block that is.
class Split {
 public:
  /// One block for each tile.
  Split() = default;
  /// As many parts as fill the GPU, up to `most`.
  Split(Grid& grid, const Dim& tiles, const Dim& most);

  const Dim& parts() const { return parts_; }

  /// Memory in which each block can leave so many `elements`, from their `slot` times that on.
  kernel::Buffer memory(Grid& grid, std::string name, DType type, int64_t elements) const;
  Dim slot(const Dim& tile, const Dim& part) const { return tile * parts_ + part; }

  /// Has the block that ends up with the whole of `tile` run `finish`. If there are several parts,
  /// each block runs `leave` before that, and then the last one `gather`.
  void join(ThreadBlock& block, const Dim& tile, const Builder::Scope& leave,
            const Builder::Scope& gather, const Builder::Scope& finish) const;

 private:
  Dim parts_ = 1;
  Dim slots_ = 0;
  kernel::Buffer counters_;
};

}  // namespace supple::schedule::cuda
