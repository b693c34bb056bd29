#pragma once

#include "schedule/cpu/depth.h"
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

/// How many vectors a loop should work on at once, if each element takes a chain of about `cost`
/// instructions that would wait for their own results.
int interleaving(const target::Target& target, int cost);

/// `Builder::vector_loop`, which takes `interleaved` vectors at once as long as there are so many.
void sweep(Builder& builder, const Dim& count, int width, int interleaved,
           const Builder::IndexScope& body);

/// Copies `rows` by `columns` elements to the transposed positions of `to`, in tiles. The rows of
/// `from` may be read up to the next whole tile.
void copy_transposed(const Kernel& kernel, const Matrix& from, const Matrix& to, const Dim& rows,
                     const Dim& columns);

/// The vectors in which the first lanes of all `parts` come first, then all the second, and so on.
std::vector<kernel::Variable> interleave(Builder& builder,
                                         const std::vector<kernel::Variable>& parts);

/// Transposes a square of vectors, whose number is a power of two, inside lanes of their width.
void transpose(Builder& builder, std::vector<kernel::Variable>& vectors);

/// Evaluates now whatever `element` always needs and does not depend on `symbols`, and gives what
/// is left to do.
Expr hoist_invariants(Builder& builder, const Expr& element, const Shape& symbols);

}  // namespace supple::schedule::cpu
