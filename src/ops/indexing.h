#pragma once

#include "kernel/builder.h"
#include "shape/dim.h"

/// Positions in dense row-major tensors.
namespace supple::ops {

/// The offset of `index` in a tensor of `shape`.
Dim flatten(const Shape& index, const Shape& shape);

/// The index at `offset` in a tensor of `shape`.
Shape unflatten(const Dim& offset, const Shape& shape);

/// The index into a tensor of shape `operand` that broadcasts to `index` of one of shape `result`.
/// Where only the run can tell whether an axis is 1, its stride is 0 or 1.
Shape broadcast_index(const Shape& index, const Shape& result, const Shape& operand);

/// The index into a tensor of shape `from` of the element that a reshape to `to` puts at `index`.
Shape reshape_index(const Shape& index, const Shape& to, const Shape& from);

/// Whether a transpose by `permutation` moves whole rows.
inline bool keeps_last_axis(const std::vector<int64_t>& permutation) {
  return permutation.empty() || permutation.back() == std::ssize(permutation) - 1;
}

/// `shape` without its last `count` dims.
inline Shape leading(const Shape& shape, int64_t count = 1) {
  return {shape.begin(), shape.end() - count};
}

template <typename T = Dim>
std::vector<T> joined(std::vector<T> first, const std::vector<T>& second) {
  first.insert(first.end(), second.begin(), second.end());
  return first;
}

/// An element of `buffer`, in its `compute_type`.
kernel::Expr load_element(const kernel::Buffer& buffer, const Dim& offset);

/// Stores `value`, which is in the buffer's `compute_type`.
void store_element(kernel::Builder& builder, const kernel::Buffer& buffer, const Dim& offset,
                   const kernel::Expr& value);

}  // namespace supple::ops
