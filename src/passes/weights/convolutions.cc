#include "passes/weights/convolutions.h"
#include <algorithm>

namespace supple::passes {

Tensor group_matrices(const Tensor& weights, int64_t groups) {
  const Shape shape = weights.shape();
  return move_axis(reshape(weights, {product(ops::leading(shape)), groups, shape.back() / groups}),
                   1, 0);
}

bool has_narrow_groups(const target::Target& target, const Tensor& weights,
                       const ops::ConvAttributes& conv) {
  const int64_t groups = conv.groups;
  const auto inputs = weights.dim(weights.rank() - 2).constant();
  const auto outputs = (weights.dim(weights.rank() - 1) / groups).constant();
  if (inputs == 1 && outputs == 1) return true;
  const int lanes = target.lanes(DType::F32);
  // A group that fills a vector is a product of its own where Winograd's algorithm pays.
  if (outputs == lanes && is_float(weights.dtype()) && std::ranges::max(conv.window.strides) == 1)
    return false;
  return groups > 1 && inputs && outputs > 0 && inputs <= outputs && lanes % *outputs == 0 &&
         *outputs * groups % lanes == 0;
}

std::optional<Tensor> sampled_pixels(const Application& app, const Tensor& x) {
  const ops::ConvAttributes conv = app.as(ops::kConv);
  if (conv.groups != 1 || product(ops::leading(app.operands[1].shape(), 2)) != Dim(1)) {
    return std::nullopt;
  }
  const ops::Window& window = conv.window;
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
