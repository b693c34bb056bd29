#pragma once

#include "schedule/cpu/gemm_format.h"
#include "schedule/cpu/loops.h"

/// The order in which a product adds its terms. Every schedule keeps to it, so a result's bits
/// depend neither on the rows beside it nor on how threads share them.
///
/// The steps of a *chunk* are one chain of multiply-adds. The chunks of a *section* are added one
/// after another. The sections of a deep float32 product are added in float64.
namespace supple::schedule::cpu {

/// Rows of elements, `stride` apart.
struct Matrix {
  /// The matrix from `row` and `column` on.
  Matrix from(const Dim& row, const Dim& column = 0) const;

  kernel::Pointer start;
  Dim stride;
  /// A left operand may have tables of int64 in place of a stride. Step k of row r then lies at
  /// row_offsets[r] + step_offsets[k], counted in the words that a micro-kernel reads.
  kernel::Pointer row_offsets = {};
  kernel::Buffer step_offsets = {};
  /// What to fetch while a product works on this matrix. For its results, that is what the epilogue
  /// reads or writes at the same positions. For its left operand, it is the source of the next
  /// rows.
  std::vector<Matrix> wanted = {};
};

/// The most steps in a chunk, unless it is tuned.
int64_t longest_chunk(const target::Target& target, const GemmFormat& format);

struct Depth {
  /// A block of weights that share a scale is not cut, unless it is the only one.
  Depth(const Kernel& kernel, Dim steps, const GemmFormat& format);

  /// Of the chunks that make up `section`.
  Dim count(const Span& section) const { return ceil_div(section.count, chunk); }
  Span at(const Span& section, const Dim& i) const {
    return {section.begin + i * chunk, min(section.count - i * chunk, chunk)};
  }

  Dim steps;
  Dim chunk;    ///< Steps in each but the last.
  Dim is_deep;  ///< Otherwise all the steps are one section.
  int lanes;    ///< Of the vectors that its results are written in.
};

/// Writes `columns` of the product of `rows` rows of `a` with a right operand that it knows, to the
/// first columns of `c`, which has room for whole vectors. The columns start at a panel's first.
using Multiplier =
    std::function<void(const Matrix& a, const Dim& rows, const Span& columns, const Matrix& c)>;

/// The same for the steps of one section.
using SectionMultiplier = std::function<void(const Matrix& a, const Dim& rows, const Span& columns,
                                             const Matrix& c, const Span& section)>;

/// Adds up the sections. It is called inside a task.
Multiplier in_sections(const Kernel& kernel, const Depth& depth, SectionMultiplier multiply);

}  // namespace supple::schedule::cpu
