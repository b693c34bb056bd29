#pragma once

#include "schedule/cuda/grid.h"

/// The GPU's schedules. Each may assume that the kernel's value has elements.
namespace supple::schedule::cuda {

/// Picks one of those below.
void write_kernel(const Kernel& kernel);

/// A thread for each element of the kernel's value, or for each few, as `elements` gives it. A
/// reduction is a loop in that thread. This is right for every operator that is a formula.
void write_formula(Grid& grid, const Elements& elements);

/// For kernels whose heaviest work is `reduce`.
void write_reductions(Grid& grid);

/// `anchor` is a `matmul` or a `conv`, plain or packed, and what follows it is its epilogue.
void write_contraction(Grid& grid, const ir::Var& anchor);
/// Flash attention.
void write_attention(Grid& grid);

void write_scatter(Grid& grid);
void write_cumulate(Grid& grid);

}  // namespace supple::schedule::cuda
