#pragma once

#include "schedule/kernel.h"

/// A running float32 sum rounds off more of each term the larger it grows, and drops whole terms
/// after 2^24 of them. So a kernel has a second form for long sums, which adds in float64.
namespace supple::schedule::cpu {

enum class Sums : uint8_t { Short, Long };

/// Has `write` write the long form for the sizes at which a reduction or a window of the kernel
/// would add too many terms in a row, and the short form for the others.
void with_sums(const Kernel& kernel, const std::function<void(Sums)>& write);

/// The type of the running total of a reduction over values of `type`.
DType total_type(Sums sums, kernel::BinaryOp by, DType type);

/// `element`, with each reduction in its `total_type`.
Expr with_totals(Sums sums, const Expr& element);

}  // namespace supple::schedule::cpu
