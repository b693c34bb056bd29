#pragma once

#include "schedule/cpu/loops.h"
#include "target/target.h"

/// How wide a vector loop is, and what it leaves outside.
namespace supple::schedule::cpu {

/// The widest that several vectors may be together.
inline constexpr int kMaxLanes = 64;

/// The lanes to use along an axis of `extent`.
int vector_width(const target::Target& target, const Dim& extent);

/// The same for a loop that gains from several vectors at once: their sums do not wait for each
/// other, and they share its scalar work.
int wide_width(const target::Target& target, const Dim& extent);

/// Transposes a square of vectors, whose number is a power of two, inside lanes of their width.
void transpose(Builder& builder, std::vector<kernel::Variable>& vectors);

/// Evaluates now whatever `element` always needs and does not depend on `symbols`, and gives what
/// is left to do.
Expr hoist_invariants(Builder& builder, const Expr& element, const Shape& symbols);

}  // namespace supple::schedule::cpu
