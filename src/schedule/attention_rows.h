#pragma once

#include "schedule/kernel.h"

namespace supple::schedule {

/// The operands of an attention, by *groups* of *rows*. A group is all the positions of the batch
/// that have the same keys and values, such as grouped query heads, or beams. Its rows are its
/// queries in order, each at all of those positions.
class AttentionRows {
 public:
  explicit AttentionRows(const Kernel& kernel);

  /// The same, or else with each position of the batch in a group of its own.
  AttentionRows apart_unless(const Dim& is_grouped) const;

  const Shape& groups() const { return groups_; }
  Dim rows() const { return product(rows_); }
  const Dim& keys() const { return operand(anchor_, 0)->tensor().shape.back(); }
  const Dim& depth() const { return operand(scores_, 0)->tensor().shape.back(); }
  const Dim& columns() const { return anchor_->tensor().shape.back(); }

  /// The index of a row in the attention's result.
  Shape index_of(const Shape& group, const Dim& row) const;
  /// The same, with statements that name its parts.
  Shape locate(const Shape& group, const Dim& row) const;
  /// The index of that row in `var`, whose rows broadcast to those of the result.
  Shape row_in(const ir::Var& var, const Shape& row) const;

  Expr query(const Shape& row, const Dim& feature) const;
  Expr key(const Shape& group, const Dim& key, const Dim& feature) const;
  Expr value(const Shape& group, const Dim& key, const Dim& column) const;

 private:
  Shape first_of(const Shape& group) const;
  Shape index_at(const Shape& group, const Shape& own) const;
  Expr key_at(const Shape& batch, const Dim& key, const Dim& feature) const;
  Expr value_at(const Shape& batch, const Dim& key, const Dim& column) const;
  Dim broadcasts(const ir::Var& operand, size_t axis) const;
  bool shares(size_t axis, const Dim& size) const;

  const Kernel& kernel_;
  ir::Var anchor_, scores_;
  Shape batch_, groups_;
  Shape rows_;  ///< The queries, and then a group's size along each axis of the batch.
};

}  // namespace supple::schedule
