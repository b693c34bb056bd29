#pragma once

#include <compare>

#include "schedule/schedule.h"

namespace supple::schedule::cpu {

inline constexpr int kVectorsPerPanel = 2;
/// Steps of a micro-kernel's loop over the depth that are written out.
inline constexpr int kTileUnroll = 4;

/// The results that a micro-kernel keeps in registers.
struct Tile {
  int rows;
  int vectors;
  bool is_bounded = false;  ///< It checks each row against a bound, and so serves any residue.

  auto operator<=>(const Tile&) const = default;
};

/// The buffers of a micro-kernel, and of the functions that call it.
struct TileOperands {
  explicit TileOperands(DType type)
      : a(kernel::make_buffer("a", compute_type(type))),
        b(kernel::make_buffer("b", type)),
        c(kernel::make_buffer("c", compute_type(type))),
        next(kernel::make_buffer("next", type)) {}

  std::vector<kernel::Buffer> all() const { return {a, b, c, next}; }

  kernel::Buffer a, b, c, next;
};

/// How many steps of the depth share one prefetch for each panel.
int prefetch_period(const target::Target& target, DType type);

/// The micro-kernel for `tile`, on panels of `type`. Its scalars are a_stride, panel_stride,
/// c_stride, depth, rows, pace and is_first. It covers `rows` rows, which unless it is bounded are
/// a multiple of its own. With each step it prefetches `pace` elements further into `next`. Unless
/// `is_first`, it adds to `c`.
Helpers::Helper make_tile(const target::Target& target, DType type, const Tile& tile);

}  // namespace supple::schedule::cpu
