#pragma once

#include "passes/rewrite.h"

/// Follows positions, such as a model's tokens, through the operators that keep them apart.
namespace supple::passes {

/// An axis, or the part of one that a reshape has merged into it: index `i` along the axis is at
/// position `i / inner % extent`. An extent of 1 broadcasts, also if only the run knows it.
struct Factor {
  int64_t axis;
  Dim inner, extent;

  bool operator==(const Factor&) const = default;
};

inline Factor whole_axis(const Shape& shape, int64_t axis) { return {axis, 1, shape[axis]}; }

/// Where the factor `of` a tensor of shape `from` lies after a reshape to `to`.
std::optional<Factor> reshaped(const Factor& of, const Shape& from, const Shape& to);

/// If each position of `factor` in the application `var` is computed from the same position of its
/// operands alone: where that lies in each. Its axis is -1 in an operand that has none for it.
std::optional<std::vector<Factor>> factors_behind(const Var& var, const Factor& factor);

/// A shape in which some factors are axes of their own.
class Split {
 public:
  /// A factor with the axis -1 is left out.
  Split(const Shape& shape, const std::vector<Factor>& factors);

  const Shape& shape() const { return shape_; }
  /// The axis that factor number `i` has become, or -1.
  int64_t axis(size_t i) const { return axes_[i]; }
  /// With these extents for the factors: split, and with the axes merged again.
  Shape resized(const Shape& extents) const;
  Shape merged(const Shape& extents) const;

 private:
  Shape shape_;
  std::vector<int64_t> axes_;
  std::vector<int64_t> sources_;  ///< For each axis, the one that it is part of.
};

/// The application `var` of other `operands`, which give it `shape`.
Tensor rebuilt(ir::Builder& builder, const Var& var, const std::vector<Tensor>& operands,
               const Shape& shape);

}  // namespace supple::passes
