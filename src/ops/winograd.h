#pragma once

#include <array>

/// Winograd's F(4x4, 3x3): a 4x4 tile of a 3x3 convolution is A (G w G' * B d B') A', where d is
/// the 6x6 input patch and * is element-wise. The interpolation points are 0, 1, -1, 2, -2 and
/// infinity. The weights' transform G is here; B and A are in the schedule, factored.
namespace supple::ops::winograd {

inline constexpr int kTaps = 3;
inline constexpr int kTile = 4;
inline constexpr int kPatch = kTile + kTaps - 1;
inline constexpr int kPoints = kPatch * kPatch;

inline constexpr std::array<std::array<double, kTaps>, kPatch> kWeightTransform = {{
    {1.0 / 4, 0, 0},
    {-1.0 / 6, -1.0 / 6, -1.0 / 6},
    {-1.0 / 6, 1.0 / 6, -1.0 / 6},
    {1.0 / 24, 1.0 / 12, 1.0 / 6},
    {1.0 / 24, -1.0 / 12, 1.0 / 6},
    {0, 0, 1},
}};

}  // namespace supple::ops::winograd
