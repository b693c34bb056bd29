#pragma once

#include "ops/winograd.h"
#include "schedule/cpu/depth.h"

/// What Winograd's schedule does to one tile. Each is a call of a helper that a model's kernels
/// share. Integers are transformed in int16, and multiplied into int32.
namespace supple::schedule::cpu::winograd {

using ops::winograd::Form;

/// The output channels that are transformed back together.
inline constexpr int64_t kGroupColumns = 64;

/// The input pixels of one round of a tile. Only the rows from `top` to `bottom` and the columns
/// from `left` to `right`, without those ends, lie inside the image.
struct Patch {
  std::array<int, 2> taps;  ///< Of the round.
  kernel::Pointer corner;
  Dim y_stride, x_stride;
  Dim top, bottom, left, right;
  Dim channels;
};

/// The transforms mix all of a patch into each result, so a result's rounding error follows the
/// largest input of the patch and not of its own window. A tile is safe if all its inputs are
/// finite, and each window holds one that is not much smaller than the largest, nor a lone outlier.
class Guard {
 public:
  /// Visits the rounds of a tile, with the number of each.
  using Rounds = std::function<void(const std::function<void(const Patch&, const Dim&)>&)>;

  /// Starts on a tile. The inputs of each channel count by their factor in `importance`.
  Guard(const Kernel& kernel, const Form& form, kernel::Pointer importance);

  /// Writes a row of `points` for each point, and takes note of the inputs.
  void transform(const Patch& patch, const Matrix& points) const;
  /// Once all are transformed: whether the tile's first `outputs` rows and columns are safe.
  void decide(const Rounds& rounds, const Shape& outputs, const kernel::Pointer& is_safe) const;

 private:
  const Kernel& kernel_;
  const Form& form_;
  kernel::Pointer importance_;
  kernel::Buffer extremes_;
};

/// Writes a row of `points` for each point, for integers that the direct algorithm multiplies in
/// `format`. Pixels outside the image are `fill`.
void transform_integers(const Kernel& kernel, const Form& form, const GemmFormat& format,
                        const Patch& patch, const Dim& fill, const Matrix& points);

/// Transforms `columns` of the rows of `points` into a tile's pixels, `kGroupColumns` apart.
void transform_results(const Kernel& kernel, const Form& form, const Matrix& points,
                       const Dim& columns, const kernel::Buffer& pixels);

/// Two forms that are transformed differently have different names.
std::string name_of(const Form& form);

/// factor * x + y.
Expr scaled_add(int factor, const Expr& x, const Expr& y);

}  // namespace supple::schedule::cpu::winograd
