#include "nn/strided_slice.h"

namespace supple::nn {
namespace {

/// A bound of a slice as a position from `low` to `high`, on an axis of `length`.
Dim position(const Dim& given, const Dim& length, const Dim& low, const Dim& high) {
  const std::optional<int64_t> known = given.constant();
  if (known && *known >= shape::kMaxExtent) return high;
  if (known && *known < -shape::kMaxExtent) return min(low, high);
  const Dim bound = bounded(given);
  return clamp(select(lt(bound, 0), bound + length, bound), low, high);
}

}  // namespace

Tensor strided_slice(const Tensor& x, Shape starts, const Shape& ends, Shape steps) {
  Shape shape;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const Dim length = x.dim(axis);
    // A step longer than any axis takes one element, as the longest axis does.
    const Dim step = steps[axis] =
        clamp(bounded(steps[axis]), -shape::kMaxExtent, shape::kMaxExtent);
    x.builder().require(ne(step, 0), message("a step must not be 0"));
    const Dim backward = lt(step, 0);
    const Dim start = position(starts[axis], length, 0, length - backward);
    const Dim end = position(ends[axis], length, -backward, length - backward);
    const Dim span = select(backward, start - end, end - start);
    shape.push_back(ceil_div(max(span, 0), max(max(step, -step), 1)));
    // Where a constant start had to be lowered, nothing is read.
    const bool is_plain = backward == 0 && starts[axis].constant().value_or(-1) >= 0 &&
                          starts[axis].constant() < shape::kMaxExtent;
    if (!is_plain) starts[axis] = start;
  }
  return slice(x, starts, steps, shape);
}

}  // namespace supple::nn
