#pragma once

#include "schedule/cpu/loops.h"
#include "schedule/kernel.h"

namespace supple::schedule::cpu {

/// Rows of elements, `stride` apart.
struct Matrix {
  kernel::Pointer start;
  Dim stride;
};

/// The sizes of one block of a matrix product.
struct Block {
  Dim rows, columns, depth;
};

/// Writes c = a x b, where `b` is consecutive panels of [depth, width] and `c` has room for
/// whole vectors. `a` and `c` are in the `compute_type` of `b`. While it works on the last panel,
/// it starts to fetch from `next`, where the following call's panels begin.
void multiply(const Kernel& kernel, const Matrix& a, const kernel::Pointer& b, const Matrix& c,
              const Block& block, const kernel::Pointer& next);

/// Writes `columns` of the product of `rows` rows of `a` with a right operand that it knows, to the
/// first columns of `c`. The columns start at a panel's first.
using Multiplier =
    std::function<void(const Matrix& a, const Dim& rows, const Span& columns, const Matrix& c)>;

/// For a right operand whose panels lie at `panels`, from its panel number `first` on.
Multiplier by_panels(const Kernel& kernel, const kernel::Pointer& panels, const Dim& first,
                     const Dim& depth);

}  // namespace supple::schedule::cpu
