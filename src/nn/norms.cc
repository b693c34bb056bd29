#include "nn/norms.h"

#include "ops/statistics.h"

namespace supple::nn {

Standardized standardize(const Tensor& x, const Axes& axes, double epsilon) {
  const auto [centered, average] = center(x, axes);
  const auto [value, inverse] = rms_norm(centered, axes, epsilon);
  return {value, average, inverse};
}

Tensor group_norm(const Tensor& x, int64_t groups, double epsilon) {
  x.builder().require(groups > 0 ? eq(x.dim(1) % groups, 0) : 0,
                      message(x.dim(1), " channels do not make ", Dim(groups), " groups"));
  const Tensor grouped =
      reshape(x, joined({{x.dim(0), groups, x.dim(1) / groups}, part(x.shape(), 2, x.rank())}));
  if (x.rank() < 3 || x.dtype() != DType::F32)
    return standardize(grouped, axis_range(2, grouped.rank()), epsilon).value;
  // Each channel is summed by itself, and gets its group's statistics, which suits any layout.
  const Axes image = axis_range(2, x.rank());
  const Shape channels = part(grouped.shape(), 0, 3);
  const auto of_group = [&](const Tensor& sums) {
    const Tensor total =
        reshape(broadcast_to(sum(reshape(sums, channels), {2}), channels), sums.shape());
    return total / number(total, product(part(grouped.shape(), 2, grouped.rank())));
  };
  const Tensor centered = ops::less_mean(x, of_group(ops::sum_in_float64(x, image)));
  return reshape(centered * (1 / sqrt(of_group(sum(centered * centered, image)) + epsilon)),
                 grouped.shape());
}

RmsNormalized rms_norm(const Tensor& x, const Axes& axes, double epsilon) {
  const Tensor inverse = 1 / sqrt(mean(x * x, axes) + epsilon);
  return {x * inverse, inverse};
}

Moments moments(const Tensor& x, const Axes& axes) {
  const auto [centered, average] = center(x, axes);
  return {average, mean(centered * centered, axes)};
}

Tensor batch_norm(const Tensor& x, const Moments& statistics, const Tensor& scale,
                  const Tensor& shift, double epsilon) {
  const Tensor factor = scale / sqrt(statistics.variance + epsilon);
  const Tensor offset = shift - statistics.mean * factor;
  return x * factor + offset;
}

Tensor mean_variance_norm(const Tensor& x, const Axes& axes, double epsilon) {
  const Tensor centered = center(x, axes).value;
  return centered / (sqrt(mean(centered * centered, axes)) + epsilon);
}

Tensor lp_norm(const Tensor& x, const Axes& axes, VectorNorm kind) {
  const Tensor norm = kind == VectorNorm::L1 ? sum(abs(x), axes) : sqrt(sum(x * x, axes));
  return where(equal(norm, 0), like(x, 0), x / norm);
}

Tensor local_response_norm(const Tensor& x, const LocalResponseOptions& options) {
  const auto& [size, bias, alpha, beta] = options;
  // The channels are the one spatial axis of an image that a window sums.
  const Shape image = {x.dim(0), x.dim(1), product(part(x.shape(), 2, x.rank()))};
  const Tensor squares =
      pool(BinaryOp::Add, reshape(x * x, image), {size}, {{1}, {1}, {(size - 1) / 2}, {x.dim(1)}});
  const Tensor base = bias + alpha / static_cast<double>(size) * reshape(squares, x.shape());
  return x / binary(BinaryOp::Pow, base, like(x, beta));
}

}  // namespace supple::nn
