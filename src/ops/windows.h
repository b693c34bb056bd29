#pragma once

#include "ops/definition.h"
#include "ops/ops.h"

namespace supple::ops {

/// Whether `var` is a convolution, plain or packed.
inline bool is_convolution(const ir::Var& var) { return is_any_of(var, {kConv, kPackedConv}); }

/// What both have in common.
struct Convolution : ConvAttributes {
  Shape weights;  ///< Their shape before any packing.
};

Convolution convolution_of(const ir::Var& var);

/// The input position along spatial `axis` that output position `at` and `tap` read.
inline Dim tap_position(const Window& window, size_t axis, const Dim& at, const Dim& tap) {
  return at * window.strides[axis] + tap * window.dilations[axis] - window.before[axis];
}

/// Whether `position` lies inside an axis of `extent`.
inline Dim is_inside(const Dim& position, const Dim& extent) {
  return both(ge(position, 0), lt(position, extent));
}

}  // namespace supple::ops
