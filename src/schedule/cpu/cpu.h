#pragma once

#include "schedule/kernel.h"

/// The CPU's schedules. Each may assume that the kernel's value has elements.
namespace supple::schedule::cpu {

/// Element-wise work, movement, pools and reductions.
void write_map(const Kernel& kernel);

// Contractions. `anchor` is the contraction, and what follows it is its epilogue.

void write_matmul(const Kernel& kernel, const ir::Var& anchor);
void write_conv(const Kernel& kernel, const ir::Var& anchor);
void write_winograd(const Kernel& kernel, const ir::Var& anchor);
void write_depthwise(const Kernel& kernel, const ir::Var& anchor);

/// Whether Winograd's algorithm beats the direct one at the size of this run.
Dim prefers_winograd(const Kernel& kernel, const ir::Var& anchor);

}  // namespace supple::schedule::cpu
