#pragma once

#include "schedule/cpu/winograd_tile.h"

namespace supple::schedule::cpu::winograd {

/// Plain weights that one round takes: some steps of some panels, at each of its taps.
struct Taps {
  std::array<int, 2> counts;
  kernel::Pointer first;
  Dim y_stride, x_stride, panel_stride;
  Dim panels, steps;
};

/// Writes the weights for row `y` of the points, from those of the direct algorithm's `format`.
/// `points` gets consecutive panels for each point of that row, as far as the round has a weight.
void transform_weights(const Kernel& kernel, const Form& form, const GemmFormat& format,
                       const Taps& taps, const Dim& y, const Matrix& points);

}  // namespace supple::schedule::cpu::winograd
