#pragma once

#include <array>
#include <optional>
#include <vector>

#include "ops/windows.h"

/// Winograd's algorithm. Along one axis, F(m, r) gives m outputs of a filter of r taps from
/// m + r - 1 products: A (G w * B d), where d is a *patch* of that many inputs and * is
/// element-wise. Here there are always six, at the points 0, 1, -1, 2, -2 and infinity, so F(5, 2),
/// F(4, 3) and F(3, 4) share B. The schedule has B and A, factored.
///
/// Any other window is a sum of such filters, its *rounds*, which lengthen the depth of the
/// products. Seven taps are four and three. With a stride of 2, three taps are the two even ones
/// and the odd one. A round with fewer than r taps has no weight at infinity, and skips that
/// product.
namespace supple::ops::winograd {

inline constexpr int kPoints = 6;
inline constexpr int kInfinity = kPoints - 1;
/// G holds the powers of each finite point, over its denominator.
inline constexpr std::array<int, kInfinity> kFinitePoints = {0, 1, -1, 2, -2};
inline constexpr std::array<int, kPoints> kDenominators = {4, -6, -6, 24, 24, 1};
/// Integers are not divided, so along each axis their results come out this many times too large.
inline constexpr int kCommonDenominator = 24;

/// F(m, r) along one spatial axis. With one tap, it changes nothing.
struct Transform {
  int64_t axis = -1;
  int taps = 1;

  int points() const { return taps > 1 ? kPoints : 1; }
  int outputs() const { return points() + 1 - taps; }
};

struct Round {
  Axes first;               ///< Its first tap along each spatial axis. The next is a stride on.
  std::array<int, 2> taps;  ///< How many it has along the axis of each transform.
};

/// How a convolution is transformed: along one or two axes, here called down and across.
struct Form {
  std::array<Transform, 2> transforms;
  /// The rounds that have a weight at one point are consecutive.
  std::vector<Round> rounds;

  int points() const { return transforms[0].points() * transforms[1].points(); }
  int outputs() const { return transforms[0].outputs() * transforms[1].outputs(); }
  /// Of a tile, along a spatial axis.
  int outputs_along(int64_t axis) const;
  /// The first round that has a weight at `point`, and the one after the last.
  std::array<int, 2> rounds_at(int point) const;
};

/// The form with the fewest products, if one saves a good part of them.
std::optional<Form> form_of(const Convolution& conv);

/// The matrix [point and round, tap] that takes the weights of `conv` into `form`.
std::vector<Scalar> weight_transform(const Form& form, const Convolution& conv);

/// The times that one group of a packed convolution takes, counted in vector multiply-adds.
struct Costs {
  Costs(const Form& form, const Convolution& conv, const Packing& packing);

  int64_t pixel;     ///< For an output, by the direct algorithm.
  int64_t tile;      ///< For a tile's products and transforms.
  int64_t products;  ///< For its products alone.
};

}  // namespace supple::ops::winograd
