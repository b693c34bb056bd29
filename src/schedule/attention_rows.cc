#include "schedule/attention_rows.h"

#include "kernel/free_symbols.h"

namespace supple::schedule {
namespace {

using ops::broadcast_index;
using ops::joined;
using ops::leading;

/// The largest group of heads that is looked for.
constexpr int64_t kMostShared = 64;

Dim index_below(const Dim& extent) { return extent == Dim(1) ? Dim(0) : Dim::index("at", extent); }

}  // namespace

AttentionRows::AttentionRows(const Kernel& kernel)
    : kernel_(kernel),
      anchor_(kernel.stage.anchor),
      scores_(kernel.stage.attention->scores),
      batch_(leading(anchor_->tensor().shape, 2)),
      groups_(batch_),
      rows_{anchor_->tensor().shape.end()[-2]} {
  for (size_t axis = 0; axis < batch_.size(); ++axis) {
    Dim size = shares(axis, batch_[axis]) ? batch_[axis] : 1;
    for (int64_t tried = kMostShared; tried > 1 && size == Dim(1); --tried) {
      if (exact_quotient(batch_[axis], tried) && shares(axis, tried)) size = tried;
    }
    groups_[axis] = exact_quotient(batch_[axis], size).value_or(1);
    if (size == Dim(1)) {
      const Dim is_shared =
          both(broadcasts(operand(scores_, 1), axis), broadcasts(operand(anchor_, 1), axis));
      size = let_size(kernel.builder, "members", select(is_shared, batch_[axis], 1), 1);
      groups_[axis] = let_size(kernel.builder, "groups", select(is_shared, 1, batch_[axis]), 1);
    }
    rows_.push_back(size);
  }
}

AttentionRows AttentionRows::apart_unless(const Dim& is_grouped) const {
  AttentionRows made = *this;
  for (size_t axis = 0; axis < batch_.size(); ++axis) {
    if (rows_[axis + 1] == Dim(1)) continue;
    made.rows_[axis + 1] =
        let_size(kernel_.builder, "members", select(is_grouped, rows_[axis + 1], 1), 1);
    made.groups_[axis] =
        let_size(kernel_.builder, "groups", select(is_grouped, groups_[axis], batch_[axis]), 1);
  }
  return made;
}

/// Whether `operand` has one matrix along an axis of the batch, as perhaps only the run knows.
Dim AttentionRows::broadcasts(const ir::Var& operand, size_t axis) const {
  const Shape own = leading(operand->tensor().shape, 2);
  const Dim extent = joined(Shape(batch_.size() - own.size(), 1), own)[axis];
  return extent == batch_[axis] ? Dim(0) : eq(extent, 1);
}

/// Whether each `size` neighbours along `axis` read the same keys and values.
bool AttentionRows::shares(size_t axis, const Dim& size) const {
  Shape batch;
  for (const Dim& extent : batch_) batch.push_back(index_below(extent));
  const Dim member = Dim::index("member", size);
  batch[axis] = index_below(exact_quotient(batch_[axis], size).value_or(1)) * size + member;
  const Dim key = index_below(keys());
  kernel::FreeSymbols free;
  return !free.uses(key_at(batch, key, index_below(depth())), member) &&
         !free.uses(value_at(batch, key, index_below(columns())), member);
}

Shape AttentionRows::first_of(const Shape& group) const {
  Shape batch = group;
  for (size_t axis = 0; axis < batch.size(); ++axis) batch[axis] = group[axis] * rows_[axis + 1];
  return batch;
}

/// `own` is an index of `rows_`.
Shape AttentionRows::index_at(const Shape& group, const Shape& own) const {
  Shape index = first_of(group);
  for (size_t axis = 0; axis < index.size(); ++axis) index[axis] = index[axis] + own[axis + 1];
  return joined(index, {own[0]});
}

Shape AttentionRows::index_of(const Shape& group, const Dim& row) const {
  return index_at(group, ops::unflatten(row, rows_));
}

Shape AttentionRows::locate(const Shape& group, const Dim& row) const {
  Shape own = ops::unflatten(row, rows_);
  for (size_t i = 0; i < own.size(); ++i)
    own[i] = rows_[i] == Dim(1) ? Dim(0) : let_size(kernel_.builder, "at", own[i]);
  return index_at(group, own);
}

Shape AttentionRows::row_in(const ir::Var& var, const Shape& row) const {
  const Shape& shape = var->tensor().shape;
  return shape.empty() ? shape
                       : broadcast_index(row, leading(anchor_->tensor().shape), leading(shape));
}

Expr AttentionRows::key_at(const Shape& batch, const Dim& key, const Dim& feature) const {
  const ir::Var& all = operand(scores_, 1);
  const Shape& shape = all->tensor().shape;
  const Dim column = broadcast_index({key}, {keys()}, {shape.back()})[0];
  return kernel_.elements.at(
      all, joined(broadcast_index(batch, batch_, leading(shape, 2)), {feature, column}));
}

Expr AttentionRows::value_at(const Shape& batch, const Dim& key, const Dim& column) const {
  const ir::Var& all = operand(anchor_, 1);
  return kernel_.elements.at(
      all, joined(broadcast_index(batch, batch_, leading(all->tensor().shape, 2)), {key, column}));
}

Expr AttentionRows::query(const Shape& row, const Dim& feature) const {
  const ir::Var& all = operand(scores_, 0);
  return kernel_.elements.at(all, joined(row_in(all, row), {feature}));
}

Expr AttentionRows::key(const Shape& group, const Dim& key, const Dim& feature) const {
  return key_at(first_of(group), key, feature);
}

Expr AttentionRows::value(const Shape& group, const Dim& key, const Dim& column) const {
  return value_at(first_of(group), key, column);
}

}  // namespace supple::schedule
