#pragma once

#include "ops/definition.h"
#include "ops/ops.h"

/// Core operators that few importers need. Those on floats compute in float64.
namespace supple::ops {

void define_numerical(std::vector<Definition>& all);

/// The forward Fourier transform of [..., n, 2], whose last axis has real and imaginary parts.
/// A last axis of 1 holds real numbers. With `bins`, it gives only so many frequencies.
Tensor fourier(const Tensor& x, const std::optional<Dim>& bins = {});

/// Of each matrix in [..., n, n]. The inverse of a singular one is not finite.
Tensor determinant(const Tensor& x);
Tensor inverse(const Tensor& x);

/// A uint64 scalar that is new each time it runs. With a `seed`, every new VM gives one series.
Tensor random_key(ir::Builder& builder, std::optional<int64_t> seed);

}  // namespace supple::ops
