#pragma once

#include "schedule/cpu/loops.h"
#include "schedule/schedule.h"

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
void multiply(Builder& builder, const Options& options, const Matrix& a, const kernel::Pointer& b,
              const Matrix& c, const Block& block, const kernel::Pointer& next);

}  // namespace supple::schedule::cpu
