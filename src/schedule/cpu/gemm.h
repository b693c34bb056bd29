#pragma once

#include "schedule/cpu/blocking.h"
#include "schedule/cpu/cpu.h"
#include "schedule/cpu/multiply.h"

namespace supple::schedule::cpu {

/// A batch of matrix products, however their operands come about.
struct Gemm {
  /// Gives a block of rows of the left operand, in memory and as `multiply` takes it.
  using Rows = std::function<Matrix(const Span& rows)>;

  GemmSize size;
  GemmFormat format;
  Dim first_row = 0;  ///< The number of the first of `size.rows`.

  // A task calls these once, for its position in the batch. `most` bounds what a task may ask for.
  std::function<Rows(const Shape& batch, const Dim& most)> left = {};
  std::function<Multiplier(const Shape& batch, const Span& panels, const Dim& most)> right = {};

  /// The row and the column of the kernel's value at which the results of one product start.
  std::function<std::array<Dim, 2>(const Shape& batch)> corner = {};
};

/// Splits the products among threads, and each thread's share into blocks that suit the caches.
void with_gemm(const Kernel& kernel, const Gemm& gemm, const ScheduleUser& use);

/// The columns of `panels`, in a matrix that has `columns` in all.
Span columns_of(Builder& builder, const Span& panels, int width, const Dim& columns);

/// The stride for rows of `length` elements in scratch. It leaves room for one vector too many, and
/// keeps the rows from falling into the same cache sets.
Dim padded_stride(const Dim& length);

}  // namespace supple::schedule::cpu
