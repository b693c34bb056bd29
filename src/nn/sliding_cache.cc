#include "nn/sliding_cache.h"

namespace supple::nn {

Tensor first_resident(const Tensor& length, const Dim& capacity, int64_t window) {
  length.builder().require(
      ge(capacity, window),
      message("a sliding cache of ", capacity, " positions cannot hold a window of ", Dim(window),
              ": the past must have its full capacity from the first run on"));
  const Tensor evicted_at_once = number(length, max(capacity - bounded(window) + 1, 1));
  const Tensor excess = max(length - number(length, capacity), 0);
  return (excess + evicted_at_once - 1) / evicted_at_once * evicted_at_once;
}

Tensor entries_from(const Tensor& x, int64_t axis, const Tensor& first, const Dim& count) {
  Shape shape = x.shape();
  shape[0] = first.dim(0);
  const Tensor each = broadcast_to(x, shape);
  shape[axis] = count;
  std::vector<ops::Subscript> subscripts = {int64_t{0}, int64_t{1}, int64_t{2}, int64_t{3}};
  subscripts[axis] =
      min(first + ops::iota(x.builder(), count, axis, 4), number(first, x.dim(axis) - 1));
  return gather(each, subscripts, shape);
}

}  // namespace supple::nn
