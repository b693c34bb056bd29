#pragma once

#include "schedule/cpu/multiply.h"

namespace supple::schedule::cpu {

/// A product that reads its right operand where it is. With a few rows, as in decoding against a
/// key/value cache, packing that operand would take longer than the product itself.
class FewRows {
 public:
  using Right = std::function<Expr(const Dim& k, const Dim& column)>;

  FewRows(const Kernel& kernel, Right right, Dim depth, Dim columns);

  /// Whether this beats packing for a product of `rows` rows in all.
  Dim suits(const Dim& rows) const;
  /// Writes `columns` of a x right to the first columns of `c`.
  void multiply(const Matrix& a, const Dim& rows, const Span& columns, const Matrix& c) const;

 private:
  const Kernel& kernel_;
  Right right_;
  Dim depth_, columns_;
  bool runs_along_depth_;  ///< Whether the right operand's columns lie in memory, not its rows.
};

}  // namespace supple::schedule::cpu
