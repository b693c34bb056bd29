#pragma once

#include "schedule/cpu/long_sums.h"
#include "schedule/cpu/loops.h"
#include "schedule/kernel.h"

namespace supple::schedule::cpu {

/// Receives the element at `column` of a row, inside a vector loop.
using RowSink = std::function<void(const Dim& column, const Expr& element)>;

/// Computes `columns` of the row of `var` that `row` indexes. The reductions that the row needs run
/// first, each as a vector loop of its own, and a costly value that several of the loops need is
/// kept in scratch. So softmax and the norms need no schedule but this one.
void write_row(const Kernel& kernel, const Elements& elements, const ir::Var& var, const Shape& row,
               const Span& columns, const RowSink& sink, Sums sums = Sums::Short);

/// Stores `columns` of the rows of the kernel's value whose numbers are in `rows`. `result` gives
/// the element of the last stage's anchor from how many rows come before it in `rows`, and from its
/// column.
void write_epilogue(const Kernel& kernel, const Span& rows, const Span& columns,
                    const std::function<Expr(const Dim&, const Dim&)>& result, const Sink& sink);

}  // namespace supple::schedule::cpu
