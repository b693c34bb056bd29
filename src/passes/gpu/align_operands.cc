// Makes the rows of a contraction's operands whole vectors, which a GPU copies in the background.
//
// Constant weights with a ragged number of columns are packed as one panel, which zeros fill up. An
// image with a ragged number of channels, such as the three that most networks start from, gets
// channels of zeros, and its weights likewise.

#include <optional>

#include "kernel/gpu.h"
#include "passes/passes.h"
#include "passes/weights/convolutions.h"

namespace supple::passes {
namespace {

/// `axis` of `x`, rounded up to whole vectors.
Dim aligned(const Tensor& x, int64_t axis) {
  return round_up(x.dim(axis), kernel::gpu::kVectorBytes / size_of(x.dtype()));
}

Tensor padded(const Tensor& x, int64_t axis) {
  Shape after(x.rank(), 0);
  after[axis] = aligned(x, axis) - x.dim(axis);
  return pad(x, Shape(x.rank(), 0), after, like(x, 0));
}

/// With one tap the copy would cost more than it saves, and with one channel the zeros would.
bool gains_by_padding(const Tensor& x, const Tensor& weights) {
  const int64_t last = x.rank() - 1;
  return x.dim(last) == weights.dim(last - 1) && prove(le(aligned(x, last), 2 * x.dim(last))) &&
         product(ops::leading(weights.shape(), 2)) != Dim(1);
}

class Aligner {
 public:
  std::optional<Tensor> operator()(const Application& app) {
    const bool is_conv = app.is(ops::kConv) && app.as(ops::kConv).groups == 1;
    if (!is_conv && !(app.is(ops::kMatmul) && app.operands[1].rank() == 2)) return std::nullopt;
    Tensor x = app.operands[0];
    Tensor weights = app.operands[1];
    if (!constants_.contains(weights.var())) return std::nullopt;
    const int64_t last = weights.rank() - 1;
    if (is_conv && gains_by_padding(x, weights)) {
      x = padded(x, last);
      weights = padded(weights, last - 1);
    }

    const ops::Packing packing{.width = *aligned(weights, last).constant()};
    if (weights.dim(last) == Dim(packing.width)) {
      return ops::apply(app.builder, app.op, {x, weights}, app.attributes);
    }
    if (is_conv) {
      return ops::make(ops::kPackedConv, {x, packing.pack(group_matrices(weights, 1))},
                       {packing, weights.shape(), app.as(ops::kConv)});
    }
    return ops::make(ops::kPackedMatmul, {x, packing.pack(weights)},
                     {packing, weights.dim(last), app.as(ops::kMatmul).widens});
  }

 private:
  Constants constants_;
};

}  // namespace

ir::Module align_operands(const ir::Module& module) { return rewrite(module, Aligner()); }

}  // namespace supple::passes
