#include "passes/rows/kept_tokens.h"

namespace supple::passes {
namespace {

using namespace ops;

std::vector<Subscript> own_axes(int64_t rank) {
  std::vector<Subscript> subscripts;
  for (int64_t axis = 0; axis < rank; ++axis) subscripts.emplace_back(axis);
  return subscripts;
}

Tensor dim_as_tensor(const Tensor& beside, const Dim& dim) {
  return from_dim(beside.builder(), dim);
}

/// `kept`, or its first token if it has none, so that every index below has something to point at.
Tensor at_least_one(const Tensor& kept) {
  ir::Builder& builder = kept.builder();
  const Tensor is_first =
      equal(iota(builder, kept.dim(0), 0, 2) + iota(builder, kept.dim(1), 1, 2), 0);
  return kept | (is_first & !reduce(BinaryOp::Or, kept, {0, 1}));
}

}  // namespace

Tensor on_axes(const Tensor& grid, const Split& split) {
  Shape shape(split.shape().size(), 1);
  shape[split.axis(1)] = grid.dim(1);
  if (split.axis(0) < 0) return reshape(slice(grid, 0, 0, 1), shape);
  shape[split.axis(0)] = grid.dim(0);
  return reshape(split.axis(0) < split.axis(1) ? grid : transpose(grid, {1, 0}), shape);
}

KeptTokens::KeptTokens(const Tensor& kept)
    : counts_(kept), slot_(kept), sequence_(kept), position_(kept), row_(kept), rank_(kept) {
  ir::Builder& builder = kept.builder();
  const Tensor all = at_least_one(kept);
  const Tensor flags = cast(all, DType::I64);
  const Tensor numbers = nonzero(reshape(all, {all.size()}));
  counts_ = sum(flags, {1});
  const Dim longest =
      clamp(read_values(reduce(BinaryOp::Max, counts_, {0})).front(), 0, all.dim(1));

  slot_ =
      max(reshape(cumulate(BinaryOp::Add, reshape(flags, {all.size()}), 0), all.shape()) - 1, 0);
  const Tensor length = dim_as_tensor(all, max(all.dim(1), 1));
  sequence_ = numbers / length;
  position_ = numbers - sequence_ * length;
  const Tensor starts = cumulate(BinaryOp::Add, counts_, 0) - counts_;
  row_ = max(starts + min(iota(builder, longest, 1, 2), counts_ - 1), 0);
  rank_ = iota(builder, numbers.dim(0)) - take(squeeze(starts, {1}), 0, sequence_);
}

/// `x` is split already.
Tensor KeptTokens::pick(const Tensor& x, const Split& split, const Tensor& position) const {
  std::vector<Subscript> subscripts = own_axes(x.rank());
  Shape along(x.rank(), 1);
  along[split.axis(1)] = position.dim(0);
  for (const size_t i : {0, 1}) {
    if (split.axis(i) < 0) continue;
    // An axis that broadcasts is read at 0.
    const Tensor most = dim_as_tensor(x, x.dim(split.axis(i)) - 1);
    subscripts[split.axis(i)] = reshape(min(i == 0 ? sequence_ : position, most), along);
  }
  return reshape(gather(x, subscripts, split.resized(packed_extents())),
                 split.merged(packed_extents()));
}

Tensor KeptTokens::pack(const Tensor& padded, const Split& split) const {
  return pick(reshape(padded, split.shape()), split, position_);
}

Tensor KeptTokens::pack_aligned(const Tensor& aligned, const Split& split) const {
  return pick(reshape(aligned, split.resized(aligned_extents())), split, rank_);
}

/// The result is split.
Tensor KeptTokens::spread(const Tensor& packed, const Split& split, const Tensor& rows) const {
  Shape shape = split.resized(packed_extents());
  std::vector<Subscript> subscripts = own_axes(std::ssize(shape));
  subscripts[split.axis(1)] = on_axes(rows, split);
  if (split.axis(0) >= 0) {
    shape.erase(shape.begin() + split.axis(0));
    subscripts.erase(subscripts.begin() + split.axis(0));
  }
  return gather(reshape(packed, shape), subscripts, split.resized(rows.shape()));
}

Tensor KeptTokens::align(const Tensor& packed, const Split& split) const {
  return reshape(spread(packed, split, row_), split.merged(aligned_extents()));
}

Tensor KeptTokens::pad(const Tensor& packed, const Split& split, const Tensor& shown) const {
  const Tensor rows = spread(packed, split, slot_);
  return reshape(where(on_axes(shown, split), rows, like(rows, 0)), split.merged(slot_.shape()));
}

}  // namespace supple::passes
