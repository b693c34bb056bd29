#pragma once

#include "schedule/cpu/depth.h"

namespace supple::schedule::cpu {

/// The right operand of a product, where only the run has it. A task packs the panels that it
/// needs. With a few rows, as in decoding against a key/value cache, that would take longer than
/// the product itself, so the operand is read where it is.
class RightOperand {
 public:
  using Element = std::function<Expr(const Dim& k, const Dim& column)>;

  RightOperand(const Kernel& kernel, Element element, const Dim& depth, Dim columns,
               const GemmFormat& format);

  /// For a task that takes `panels`, at most `most` of them, of a product of `rows` rows in all.
  Multiplier multiplier(const Dim& rows, const Span& panels, const Dim& most) const;
  /// The same for sections that lie within `steps`.
  SectionMultiplier section_multiplier(const Dim& rows, const Span& panels, const Dim& most,
                                       const Span& steps) const;

 private:
  using StepBody =
      std::function<void(int vector, const Dim& k, const Dim& lane, const Expr& element)>;
  using Left = std::function<Expr(const Dim& k)>;
  using Store = std::function<void(const Dim& column, const Expr& sum)>;

  /// Gives `body` the steps in order, for each of `count` vectors of the columns from `first` on.
  void for_each_step(const Dim& first, int count, const Span& steps, const StepBody& body) const;
  /// Prefetches an element, which need not exist.
  void fetch(const Dim& k, const Dim& column) const;
  /// Step 0 of the first panel would lie at `to`.
  void pack(const Span& panels, const Span& steps, const kernel::Pointer& to,
            const Dim& panel_steps) const;
  /// As a `SectionMultiplier` that packs a chunk of a few panels at a time, into `buffer`.
  void by_pieces(const Matrix& a, const Dim& rows, const Span& columns, const Matrix& c,
                 const Span& section, const kernel::Buffer& buffer) const;

  // One row of the product, for each way of reading the operand in place.
  void along_rows(const Left& left, const Span& columns, const Span& section,
                  const Store& store) const;
  /// A few rows at a time, from end to end, with the sums in scratch.
  void along_long_rows(const Left& left, const Span& columns, const Span& section,
                       const Store& store) const;
  void by_transposing(const Left& left, const Span& columns, const Span& section,
                      const Store& store) const;
  void by_dot_products(const Left& left, const Span& columns, const Span& section,
                       const Store& store) const;

  const Kernel& kernel_;
  Builder& builder_;
  Element element_;
  GemmFormat format_;
  Depth depth_;
  Dim columns_;
  DType type_;
  int lanes_;
  bool runs_along_depth_;  ///< Whether its columns lie in memory, and not its rows.
};

}  // namespace supple::schedule::cpu
