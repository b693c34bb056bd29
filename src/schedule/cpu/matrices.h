#pragma once

#include "schedule/cpu/depth.h"

/// Finds the matrices that a formula reads or writes in memory.
namespace supple::schedule::cpu {

/// Any position in a matrix whose rows are numbered by `axes`.
struct AnyPosition {
  AnyPosition(Shape axes, const Dim& columns);

  /// The matrix that has this position at `at`, if its rows are contiguous and evenly spaced.
  std::optional<Matrix> matrix_at(const kernel::Pointer& at) const;
  /// Those that `element` always loads from. A row that stands for all is left out.
  std::vector<Matrix> matrices_in(const Expr& element) const;

  Shape axes;
  Shape row;
  Dim column;
};

/// What the epilogue of the kernel's last stage writes, and then what it reads beside its anchor.
std::vector<Matrix> matrices_of_epilogue(const Kernel& kernel, const Sink& sink);

}  // namespace supple::schedule::cpu
