#pragma once

#include "ops/windows.h"
#include "passes/rewrite.h"
#include "target/target.h"

/// What the passes that pack weights share. Packing is written with ordinary operators, so it folds
/// where the weights are constant and runs with the model where they are not.
namespace supple::passes {

/// `x` with zeros after `axis`, up to a multiple of `unit`, and that axis split into [n, unit].
Tensor split_axis(const Tensor& x, int64_t axis, int64_t unit);

/// [..., k, n] as [..., panels, k, width], the last panel filled with zeros.
Tensor in_panels(const Tensor& matrix, int64_t width);

/// The weights of a convolution as a matrix for each group: [groups, taps * inputs, outputs].
Tensor group_matrices(const Tensor& weights, int64_t groups);

/// Whether one vector holds the inputs and the outputs of whole groups. Then a convolution needs no
/// packing.
bool has_narrow_groups(const target::Target& target, const Tensor& weights, int64_t groups);

/// The pixels of `x` that the convolution `site` reads, if it is a matrix product of them: it has
/// one group and one tap, which stays inside the image.
std::optional<Tensor> sampled_pixels(const Site& site, const Tensor& x);

}  // namespace supple::passes
