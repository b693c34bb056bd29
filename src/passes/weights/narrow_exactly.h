#pragma once

#include "passes/rewrite.h"
#include "target/target.h"

namespace supple::passes {

/// A type of 16 bits that holds every element of `x` exactly, and that `target` widens cheaply.
/// `x` must be float32 constants, at most moved about.
std::optional<DType> exact_half(const Tensor& x, const target::Target& target);

}  // namespace supple::passes
