#pragma once

#include "schedule/cpu/depth.h"

namespace supple::schedule::cpu {

/// A right operand, as consecutive panels.
struct Panels {
  GemmFormat format;
  kernel::Pointer weights;
  kernel::Pointer scales = {}, zeros = {};
};

/// One block of a matrix product. The section counts the steps of a panel.
struct GemmBlock {
  Dim rows, columns;
  Span section;
};

/// Writes c = a x b, where `c` has room for whole vectors. If the elements of `a` are narrower than
/// those of `c`, they are the parts of a `kernel::Dot`, and each row holds whole words. While it
/// works on the last panel, it starts to fetch from `next`, where the following call's panels
/// begin.
void multiply(const Kernel& kernel, const Matrix& a, const Panels& b, const Matrix& c,
              const Depth& depth, const GemmBlock& block, const kernel::Pointer& next);

/// For a right operand of which `panels` holds those from number `first` on. Their buffer has
/// `size` elements in all.
SectionMultiplier by_panels(const Kernel& kernel, const Panels& panels, const Dim& size,
                            const Dim& first, const Depth& depth);

/// For the matrix at `batch` of the weights of a packed `contraction`.
Multiplier by_weights(const Kernel& kernel, const ir::Var& contraction, const Shape& batch);

}  // namespace supple::schedule::cpu
