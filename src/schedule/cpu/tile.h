#pragma once

#include <compare>

#include "kernel/builder.h"
#include "schedule/cpu/gemm_format.h"

namespace supple::schedule::cpu {

/// Steps of a micro-kernel's loop over the depth that are written out.
inline constexpr int kTileUnroll = 4;
/// Of the matrices that an epilogue wants, how many a micro-kernel fetches.
inline constexpr int kWantedMatrices = 2;

/// The results that a micro-kernel keeps in registers.
struct Tile {
  int rows;
  int vectors;
  bool is_bounded = false;  ///< It checks each row against a bound, and so serves any residue.

  auto operator<=>(const Tile&) const = default;
};

/// The buffers of a micro-kernel, and of the functions that call it.
struct TileOperands {
  explicit TileOperands(const GemmFormat& format);

  /// Without those that the format lacks.
  std::vector<kernel::Buffer> all() const;

  kernel::Buffer a, b, c, next, scales, zeros, row_offsets, step_offsets;
  std::vector<kernel::Buffer> wanted;
};

/// The scalars of a micro-kernel. Only a format with scales has the last two.
struct TileScalars {
  Shape all(const GemmFormat& format) const;

  Dim a_stride = Dim::symbol("a_stride");
  Dim panel_stride = Dim::symbol("panel_stride");
  Dim c_stride = Dim::symbol("c_stride");
  Dim depth = Dim::symbol("depth");
  Dim rows = Dim::symbol("rows");
  Dim pace = Dim::symbol("pace");
  Dim next_stride = Dim::symbol("next_stride");
  Dim is_first = Dim::symbol("is_first", {0, 1});
  /// A stride of 0 stands for no matrix.
  Shape wanted_strides{Dim::symbol("first_stride"), Dim::symbol("second_stride")};
  Dim block = Dim::symbol("block", {1, shape::kMaxExtent});
  Dim scale_stride = Dim::symbol("scale_stride");
};

/// Finishes `body` as the micro-kernel for `tile`, under its name.
Helpers::Helper tile_function(const GemmFormat& format, const Tile& tile,
                              const TileOperands& buffers, const TileScalars& scalars,
                              kernel::Builder& body);

/// How many steps of the depth share one prefetch for each panel.
int prefetch_period(const GemmFormat& format);

/// The micro-kernel for `tile`. It covers `rows` rows, which unless it is bounded are a multiple of
/// its own. With each step it prefetches `pace` elements further into each panel of `next`. Unless
/// `is_first`, it adds to `c`. Each full tile first prefetches its own place in the `wanted`
/// matrices.
Helpers::Helper make_tile(const GemmFormat& format, const Tile& tile);

}  // namespace supple::schedule::cpu
