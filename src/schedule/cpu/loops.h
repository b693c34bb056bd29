#pragma once

#include <functional>

#include "schedule/kernel.h"

/// How the CPU's schedules cut their work into tasks and blocks.
namespace supple::schedule::cpu {

using kernel::Builder;

inline constexpr int64_t kCacheLine = 64;

/// Consecutive positions.
struct Span {
  Dim begin;
  Dim count;
};

Dim thread_count(Builder& builder);

/// Whether so much work is too little to share, at any size.
bool is_one_task(const Dim& cycles);

/// How many tasks to make of about `cycles` of work: one if it is little, else the same number for
/// each thread, and enough of them that a thread that falls behind can be helped.
Dim task_count(Builder& builder, const Dim& threads, const Dim& cycles);

/// Share number `part` of `parts` nearly equal shares of `extent`, cut at multiples of `unit`.
Span share(Builder& builder, const Dim& extent, const Dim& parts, const Dim& part,
           int64_t unit = 1);

/// The largest count that `share` gives.
Dim largest_share(const Dim& extent, const Dim& parts, int64_t unit = 1);

/// Cuts `whole` into nearly equal blocks of at most `most`, a multiple of `unit`.
void for_each_block(Builder& builder, const Span& whole, const Dim& most, int64_t unit,
                    const std::function<void(const Span&)>& body);

/// The row-major numbers of the cells of `grid` that the kernel computes: all, or those of its
/// band. The grid's second axis has `cells` for each `unit` rows, and a band starts at such a unit.
Span own_cells(const Kernel& kernel, const Shape& grid, int64_t unit = 1, int64_t cells = 1);

/// Visits the positions of `shape` whose row-major numbers are in `rows`, in runs along the last
/// axis. `body` receives the index without that axis, the run, and how many positions came before.
void for_each_run(Builder& builder, const Shape& shape, const Span& rows,
                  const std::function<void(const Shape&, const Span&, const Dim&)>& body);

/// `values[i]`, for a few values and an `i` that only the run knows.
Dim pick(const Shape& values, const Dim& i);

/// Visits the positions of `shape` whose row-major numbers are in `rows`. `body` receives the
/// index and how many came before it. Only a step along an outer axis costs a division.
void for_each_position(Builder& builder, const Shape& shape, const Span& rows,
                       const std::function<void(const Shape&, const Dim&)>& body);

}  // namespace supple::schedule::cpu
