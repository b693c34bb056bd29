#pragma once

#include "ops/windows.h"
#include "passes/rewrite.h"
#include "target/target.h"

/// How the passes that pack weights see a convolution as matrix products.
namespace supple::passes {

/// The weights of a convolution as a matrix for each group: [groups, taps * inputs, outputs].
Tensor group_matrices(const Tensor& weights, int64_t groups);

/// Whether one vector holds the inputs and the outputs of whole groups. Then a convolution needs no
/// packing.
bool has_narrow_groups(const target::Target& target, const Tensor& weights,
                       const ops::ConvAttributes& conv);

/// The pixels of `x` that the convolution `app` reads, if it is a matrix product of them: it has
/// one group and one tap, which stays inside the image.
std::optional<Tensor> sampled_pixels(const Application& app, const Tensor& x);

}  // namespace supple::passes
