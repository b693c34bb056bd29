#pragma once

#include "schedule/cpu/loops.h"

/// The CPU's schedules. Each may assume that the kernel's value has elements.
namespace supple::schedule::cpu {

/// The part of a stage's value that one task computes.
struct Share {
  /// In the schedule's own unit: rows, pieces of rows, runs of pixels or Winograd's tiles.
  Span rows;
  // For a GEMM.
  Span panels = {};
  Dim most_panels = 0;  ///< In any share.
  Shape batch = {};
};

/// The two halves of a schedule. They are apart so that a stage can also be computed inside the
/// tasks of another, into scratch that is still in the cache when it is read.
struct Schedule {
  using Task = std::function<void(const Share&)>;

  /// Cuts the value into shares, and has the threads run `task` for each.
  std::function<void(const Task& task)> share;
  /// Computes one share. Axes that are contiguous in the kernel's own sink must be so in this one.
  std::function<void(const Share&, const Sink&)> compute;
};

/// Takes a schedule. Where the sizes of a run choose among several, it is called for each, inside
/// that one's branch.
using ScheduleUser = std::function<void(const Schedule&)>;

/// Element-wise work, movement, pools and reductions. It is right for any formula.
void with_map(const Kernel& kernel, const ScheduleUser& use);
/// GEMM, and any attention.
void with_matmul(const Kernel& kernel, const ScheduleUser& use);
/// For a kernel that `has_running_softmax`.
void with_attention(const Kernel& kernel, const ScheduleUser& use);
void with_conv(const Kernel& kernel, const ScheduleUser& use);
void with_winograd(const Kernel& kernel, const ScheduleUser& use);
/// It computes at most this many neighbouring pixels together, or a divisor of that.
inline constexpr int kDepthwiseBlock = 8;
void with_depthwise(const Kernel& kernel, const ScheduleUser& use);

void write_procedure(const Kernel& kernel);
void write_trees(const Kernel& kernel);

/// Gives the helper for a link of a chain. Its scalars are the link's dims, then a `Band`.
using LinkScheduler = std::function<kernel::Function(const ir::Function& link)>;
void write_chain(const Kernel& kernel, const LinkScheduler& schedule_link);

/// Whether the kernel is an attention in float32 whose only reductions are those of a softmax.
bool has_running_softmax(const Kernel& kernel);

/// Whether Winograd's algorithm beats the direct one at the size of this run.
Dim prefers_winograd(const Kernel& kernel);
/// The rows of its result that whole tiles of `conv` cover: 1 if it has no Winograd form.
int64_t winograd_rows(const ir::Var& conv);

}  // namespace supple::schedule::cpu
