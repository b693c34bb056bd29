#include "passes/weights/convolutions.h"

namespace supple::passes {

Tensor split_axis(const Tensor& x, int64_t axis, int64_t unit) {
  Shape shape = x.shape();
  Shape after(shape.size(), 0);
  after[axis] = round_up(shape[axis], unit) - shape[axis];
  const Tensor padded = pad(x, Shape(shape.size(), 0), after, like(x, 0));
  shape[axis] = ceil_div(shape[axis], unit);
  shape.insert(shape.begin() + axis + 1, unit);
  return reshape(padded, shape);
}

Tensor in_panels(const Tensor& matrix, int64_t width) {
  const int64_t last = matrix.rank() - 1;
  return move_axis(split_axis(matrix, last, width), last, last - 1);
}

Tensor group_matrices(const Tensor& weights, int64_t groups) {
  const Shape shape = weights.shape();
  return move_axis(reshape(weights, {product(ops::leading(shape)), groups, shape.back() / groups}),
                   1, 0);
}

bool has_narrow_groups(const target::Target& target, const Tensor& weights, int64_t groups) {
  const auto inputs = weights.dim(weights.rank() - 2).constant();
  const auto outputs = (weights.dim(weights.rank() - 1) / groups).constant();
  if (inputs == 1 && outputs == 1) return true;
  const int lanes = target.lanes(DType::F32);
  return groups > 1 && inputs && outputs > 0 && inputs <= outputs && lanes % *outputs == 0 &&
         *outputs * groups % lanes == 0;
}

std::optional<Tensor> sampled_pixels(const Site& site, const Tensor& x) {
  if (site.attributes.integer("groups") != 1 ||
      product(ops::leading(site.operands[1].shape(), 2)) != Dim(1)) {
    return std::nullopt;
  }
  const ops::Window window = ops::window_of(site.attributes);
  Shape shape = x.shape();
  Shape steps(shape.size(), 1);
  for (size_t axis = 0; axis < window.output.size(); ++axis) {
    const Dim output = x.builder().simplify(window.output[axis]);
    if (window.before[axis] != Dim(0) ||
        output != ceil_div(shape[axis + 1], window.strides[axis])) {
      return std::nullopt;
    }
    shape[axis + 1] = output;
    steps[axis + 1] = window.strides[axis];
  }
  return slice(x, Shape(shape.size(), 0), steps, shape);
}

}  // namespace supple::passes
