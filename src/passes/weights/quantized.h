#pragma once

#include "passes/rewrite.h"

/// Finds the narrow numbers that a tensor is computed from.
namespace supple::passes {

/// A tensor that equals (values - zero) * scale.
struct Quantized {
  Tensor values;  ///< Integers of at most 8 bits.
  /// Both are float32, with the rank of `values`. They broadcast to it, except along `block_axis`.
  Tensor zero, scale;
  bool has_whole_zero = true;  ///< Whether the type of `values` could hold it.
  /// The axis along which `block` values share a zero and a scale; -1 if there is none.
  int64_t block_axis = -1;
  int64_t block = 1;

  /// Whether all the values along `axis` have one zero and one scale.
  bool is_uniform(int64_t axis) const {
    return zero.dim(axis) == Dim(1) && scale.dim(axis) == Dim(1);
  }
  bool is_uniform() const { return zero.size() == Dim(1) && scale.size() == Dim(1); }
};

/// Sees through casts, transposes, slices and reshapes. A rounding to a narrower float is left out.
std::optional<Quantized> as_quantized(const Tensor& x);

/// The float16 or bfloat16 tensor that `x` was widened from, or else `x`.
Tensor before_widening(const Tensor& x);

}  // namespace supple::passes
