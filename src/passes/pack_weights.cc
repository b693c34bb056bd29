// Weight packing.
//
// Convolutions, and products with a constant right operand, take their weights in panels that the
// micro-kernels read in order. The packing is written with ordinary operators, so it folds where
// the weights are constant and runs with the model where they are not. A convolution with one tap
// is a matrix product, and one with narrow groups needs no packing.

#include <algorithm>

#include "ops/windows.h"
#include "ops/winograd.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace supple::passes {
namespace {

using Result = std::optional<Tensor>;

/// With fewer channels, Winograd's transforms cost more than it saves.
constexpr int64_t kMinWinogradChannels = 16;

class Packer {
 public:
  Packer(const target::Target& target, bool winograd) : target_(target), winograd_(winograd) {}

  Result operator()(const Site& site) {
    if (site.is("matmul")) return matmul(site.operands[0], site.operands[1]);
    if (site.is("conv")) return conv(site);
    return std::nullopt;
  }

 private:
  /// [..., k, n] as [..., panels, k, width], the last panel filled with zeros.
  Tensor packed(const Tensor& matrix) const {
    const int64_t width = target_.panel_width(matrix.dtype());
    const Shape shape = matrix.shape();
    const Dim panels = ceil_div(shape.back(), width);
    Shape after(shape.size(), 0);
    after.back() = panels * width - shape.back();
    const Tensor padded = pad(matrix, Shape(shape.size(), 0), after, like(matrix, 0));
    const Tensor split = reshape(padded, ops::joined(ops::leading(shape), {panels, width}));
    return move_axis(split, matrix.rank() - 1, matrix.rank() - 2);
  }

  Tensor matmul(const Tensor& a, Tensor b) {
    if (!constants_.contains(b.var()) || constants_.contains(a.var())) return ops::matmul(a, b);
    const Shape shape = b.shape();
    if (b.rank() <= a.rank() && product(ops::leading(shape, 2)) == Dim(1)) {
      b = reshape(b, {shape.end() - 2, shape.end()});
    }
    return ops::make("matmul_packed", {a, packed(b)}, {{"columns", Shape{shape.back()}}});
  }

  Result conv(const Site& site) {
    const Tensor& x = site.operands[0];
    const Tensor& weights = site.operands[1];
    const Shape shape = weights.shape();
    const int64_t groups = site.attributes.integer("groups");
    const ops::Window window = ops::window_of(site.attributes);
    if (has_narrow_groups(weights, groups)) return std::nullopt;
    if (groups == 1 && product(ops::leading(shape, 2)) == Dim(1)) {
      if (const auto pixels = sampled(x, window)) {
        return matmul(*pixels, reshape(weights, {shape.end() - 2, shape.end()}));
      }
    }

    Site made{site.builder, nullptr, *ops::find("conv_packed"), {x}, site.attributes};
    made.attributes.emplace("weights", shape);
    const Dim depth = product(ops::leading(shape));
    made.operands.push_back(
        packed(move_axis(reshape(weights, {depth, groups, shape.back() / groups}), 1, 0)));
    if (groups == 1 && suits_winograd(weights, window)) {
      made.operands.push_back(packed(transformed(weights)));
    }
    return made.apply();
  }

  /// Whether one vector holds the inputs and the outputs of whole groups.
  bool has_narrow_groups(const Tensor& weights, int64_t groups) const {
    const auto inputs = weights.dim(weights.rank() - 2).constant();
    const auto outputs = (weights.dim(weights.rank() - 1) / groups).constant();
    if (inputs == 1 && outputs == 1) return true;
    const int lanes = target_.lanes(DType::F32);
    return groups > 1 && inputs && outputs > 0 && inputs <= outputs && lanes % *outputs == 0 &&
           *outputs * groups % lanes == 0;
  }

  /// The pixels that a window of one tap reads, if all of them lie inside the image.
  static std::optional<Tensor> sampled(const Tensor& x, const ops::Window& window) {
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

  bool suits_winograd(const Tensor& weights, const ops::Window& window) {
    using ops::winograd::kTaps;
    const Shape shape = weights.shape();
    return winograd_ && weights.dtype() == DType::F32 && constants_.contains(weights.var()) &&
           ops::leading(shape, 2) == Shape{kTaps, kTaps} && window.strides == ops::Axes{1, 1} &&
           prove(ge(shape::min(shape[2], shape[3]), kMinWinogradChannels));
  }

  /// [3, 3, in, out] as [36, in, out].
  static Tensor transformed(const Tensor& weights) {
    using namespace ops::winograd;
    std::vector<ops::Scalar> both_axes;
    for (int point = 0; point < kPoints; ++point) {
      for (int tap = 0; tap < kTaps * kTaps; ++tap) {
        both_axes.emplace_back(kWeightTransform[point / kPatch][tap / kTaps] *
                               kWeightTransform[point % kPatch][tap % kTaps]);
      }
    }
    const Shape shape = weights.shape();
    const Dim taps = shape[0] * shape[1];
    const Tensor transform =
        ops::constant(weights.builder(), DType::F32, {kPoints, taps}, both_axes);
    return reshape(ops::matmul(transform, reshape(weights, {taps, shape[2] * shape[3]})),
                   {kPoints, shape[2], shape[3]});
  }

  target::Target target_;
  bool winograd_;
  Constants constants_;
};

}  // namespace

ir::Module pack_weights(const ir::Module& module, const target::Target& target, bool winograd) {
  return rewrite(module, Packer(target, winograd));
}

}  // namespace supple::passes
