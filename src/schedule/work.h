#pragma once

#include <string>

#include "ir/ir.h"

namespace supple::schedule {

/// What one call of a kernel function does, in terms of the function's dims.
struct Work {
  /// Arithmetic as the model states it: a multiply-add is two, whatever the algorithm.
  Dim operations;
  /// Each operand read once and the result written once.
  Dim bytes;
  /// Names a contraction by what stays the same from call to call. Empty for other kernels, and
  /// for a chain, whose time is that of several.
  std::string workload;
  Dim rows;  ///< Of that contraction's result, over all its leading axes.
};

Work work_of(const ir::Function& function);

}  // namespace supple::schedule
