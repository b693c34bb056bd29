#pragma once

#include "schedule/cpu/gemm_format.h"
#include "schedule/cpu/loops.h"

/// How a GEMM is cut up: into tasks for the threads, and each task into blocks for the caches.
/// Sizes are formulas, so these rules run with the kernel; given numbers, they give numbers.
namespace supple::schedule::cpu {

/// A product of no more depth spends its time on writing the results.
inline constexpr int64_t kShallow = 16;

/// The columns that a row or two read at once of a right operand that is not packed.
inline constexpr int64_t kLongestStrip = 2048;

/// A batch of matrix products.
struct GemmSize {
  Shape batch;
  Dim rows, columns, depth;  ///< The depth counts the steps of a panel.
  /// Whether getting the left operand takes work, which tasks that share rows would each repeat.
  bool computes_left = false;
  /// Whether each task packs the panels that it needs.
  bool computes_right = false;
  /// Elements of scratch that each row of a block takes beyond its `depth`: attention's scores.
  Dim extra_row_elements = 0;
};

struct Blocking {
  /// Gives the tuned value of a knob, or the other argument.
  using Tuned = std::function<Dim(Knob, const Dim&)>;

  Blocking(Builder& builder, const GemmSize& size, const GemmFormat& format, int64_t l2_bytes,
           const Tuned& tuned);

  Dim panels;        ///< In all.
  Dim group_panels;  ///< Whose results go through the epilogue together.
  Dim block_rows;    ///< That pass a group of panels together.
  Dim least_task_rows;
};

/// Each product of the batch becomes `row_parts` times `panel_parts` tasks.
struct TaskGrid {
  Dim row_parts, panel_parts;
};

TaskGrid split_into_tasks(Builder& builder, const GemmSize& size, const Blocking& blocking,
                          int tile_rows, const Dim& threads);

}  // namespace supple::schedule::cpu
