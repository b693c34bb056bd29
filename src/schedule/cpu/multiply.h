#pragma once

#include "schedule/cpu/depth.h"

namespace supple::schedule::cpu {

/// A right operand, as consecutive panels of [depth, width]. The other fields are for the weights
/// of `matmul_blocks`.
struct Panels {
  kernel::Pointer weights;
  kernel::Pointer scales = {}, zeros = {};
  int64_t block = 0;
  bool has_nibbles = false;
};

/// One block of a matrix product. The section counts the steps of a panel.
struct Block {
  Dim rows, columns;
  Span section;
};

/// Writes c = a x b, where `c` has room for whole vectors. If the elements of `a` are narrower than
/// those of `c`, they are the parts of a `kernel::Dot`, and each row holds whole words. While it
/// works on the last panel, it starts to fetch from `next`, where the following call's panels
/// begin.
void multiply(const Kernel& kernel, const Matrix& a, const Panels& b, const Matrix& c,
              const Depth& depth, const Block& block, const kernel::Pointer& next);

/// For a right operand of which `panels` holds those from number `first` on. Their buffer has
/// `size` elements in all.
SectionMultiplier by_panels(const Kernel& kernel, const Panels& panels, const Dim& size,
                            const Dim& first, const Depth& depth);

}  // namespace supple::schedule::cpu
