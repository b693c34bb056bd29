#pragma once

#include "schedule/cpu/depth.h"

/// What Winograd's schedule does to one tile. Each is a call of a helper that a model's kernels
/// share.
namespace supple::schedule::cpu::winograd {

/// The output channels that are transformed back together.
inline constexpr int64_t kGroupColumns = 64;

/// The 6x6 input pixels of a tile. Only the rows from `top` to `bottom` and the columns from `left`
/// to `right`, without those ends, lie inside the image; the others are zero.
struct Patch {
  kernel::Pointer corner;
  Dim y_stride, x_stride;
  Dim top, bottom, left, right;
  Dim channels;
};

/// The transforms mix all of a patch into each result, so a result's rounding error follows the
/// largest input of the patch and not of its own window. A tile is safe if all its inputs are
/// finite, and each window holds one that is not much smaller than the largest, nor a lone outlier.
struct Guard {
  kernel::Buffer importance;  ///< The factor by which the inputs of each channel count.
  Shape outputs;              ///< How many of the tile's rows and columns lie inside the result.
  kernel::Pointer is_safe;    ///< Receives the verdict.
};

/// Writes a row of `points` for each of the 36.
void transform_patch(const Kernel& kernel, const Patch& patch, const Matrix& points,
                     const Guard& guard);

/// Writes a row of `windows` for each of the 16 outputs, as the direct algorithm multiplies it.
void copy_windows(const Kernel& kernel, const Patch& patch, const Matrix& windows);

/// Transforms `columns` of the rows of `points` into 16 pixels, `kGroupColumns` apart.
void transform_results(const Kernel& kernel, const Matrix& points, const Dim& columns,
                       const kernel::Buffer& pixels);

}  // namespace supple::schedule::cpu::winograd
