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
  Dim steps;     ///< From one panel to the next.
  Dim chunk;     ///< As in `Depth`.
  Dim adds = 0;  ///< Whether the product is added to what is there.
};

/// Panels that will be needed next.
struct Ahead {
  kernel::Pointer start;
  Dim panel_stride;
  Dim pace;  ///< Elements of each to fetch, for a step of the panels at hand.
};

/// Writes c = a x b, where `c` has room for whole vectors. If the elements of `a` are narrower than
/// those of `c`, they are the parts of a `kernel::Dot`, and each row holds whole words. While it
/// works on the last panels, it starts to fetch `next`.
void multiply(Builder& builder, const Options& options, const Matrix& a, const Panels& b,
              const Matrix& c, const GemmBlock& block, const Ahead& next);

/// For a right operand of which `panels` holds those from number `first` on. Their buffer has
/// `size` elements in all.
SectionMultiplier by_panels(const Kernel& kernel, const Panels& panels, const Dim& size,
                            const Dim& first, const Depth& depth);

/// For the matrix at `batch` of the weights of a packed `contraction`.
Multiplier by_weights(const Kernel& kernel, const ir::Var& contraction, const Shape& batch);

}  // namespace supple::schedule::cpu
