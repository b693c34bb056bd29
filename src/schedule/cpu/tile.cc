// The micro-kernel of every contraction.

#include "schedule/cpu/tile.h"

#include "ops/indexing.h"
#include "schedule/cpu/loops.h"

namespace supple::schedule::cpu {

int prefetch_period(const target::Target& target, DType type) {
  constexpr int64_t kTwoLines = 128;
  return std::clamp<int>(kTwoLines / (target.panel_width(type) * size_of(type)), 1, kTileUnroll);
}

Helpers::Helper make_tile(const target::Target& target, DType type, const Tile& tile) {
  constexpr int kLongStep = 16;
  const int lanes = target.lanes(type);
  const int width = target.panel_width(type);
  const int period = prefetch_period(target, type);
  const bool prefetches = tile.vectors <= target.tile_panels() * kVectorsPerPanel;
  const TileOperands in(type);
  const Dim a_stride = Dim::symbol("a_stride");
  const Dim panel_stride = Dim::symbol("panel_stride");
  const Dim c_stride = Dim::symbol("c_stride");
  const Dim depth = Dim::symbol("depth");
  const Dim rows = Dim::symbol("rows");
  const Dim pace = Dim::symbol("pace");
  const Dim is_first = Dim::symbol("is_first", {0, 1});

  Builder builder;
  const bool is_residue = tile.rows < target.tile_rows();
  builder.loop("tile", is_residue ? 1 : ceil_div(rows, tile.rows), [&](const Dim& step) {
    const Dim first_row = step * tile.rows;
    const auto row = [&](int r) {
      return tile.is_bounded ? min(first_row + r, rows - 1) : first_row + r;
    };
    builder.lanes(lanes, [&](const Dim& lane) {
      std::vector<kernel::Variable> sums;
      for (int i = 0; i < tile.rows * tile.vectors; ++i) {
        sums.push_back(builder.declare("sum", kernel::constant(in.c->type, 0), lanes));
      }
      const auto accumulate = [&](const Dim& k) {
        std::vector<Expr> left(tile.rows);
        std::vector<Expr> right(tile.vectors);
        // The shorter side stays in registers while the longer one passes it.
        const bool by_rows = tile.rows >= tile.vectors;
        for (int i = 0; i < std::ssize(sums); ++i) {
          const int r = by_rows ? i / tile.vectors : i % tile.rows;
          const int v = by_rows ? i % tile.vectors : i / tile.rows;
          const Dim offset =
              v / kVectorsPerPanel * panel_stride + k * width + v % kVectorsPerPanel * lanes + lane;
          if (!right[v])
            right[v] = read(builder.declare("right", ops::load_element(in.b, offset), lanes));
          if (!left[r])
            left[r] = read(builder.declare("left", load(in.a, row(r) * a_stride + k), lanes));
          const kernel::Variable& sum = sums[r * tile.vectors + v];
          builder.assign(sum, mul_add(left[r], right[v], read(sum)));
        }
      };

      // A long step gains nothing from unrolling, and LLVM would start its loads so early that
      // they spill.
      const int unroll = std::ssize(sums) >= kLongStep ? 1 : kTileUnroll;
      const Dim groups = depth / unroll;
      builder.loop("k", groups, [&](const Dim& group) {
        for (int u = 0; u < unroll; ++u) {
          const Dim ahead = ((step * groups + group) * unroll + u) * pace;
          for (int v = 0; prefetches && u % period == 0 && v < tile.vectors;
               v += kVectorsPerPanel) {
            builder.add({kernel::Prefetch{in.next, v / kVectorsPerPanel * panel_stride + ahead}});
          }
          accumulate(group * unroll + u);
        }
      });
      builder.loop("k", depth % unroll, [&](const Dim& k) { accumulate(groups * unroll + k); });

      const auto store_all = [&](bool adds) {
        for (int r = 0; r < tile.rows; ++r) {
          builder.when(tile.is_bounded ? lt(first_row + r, rows) : Dim(1), [&] {
            for (int v = 0; v < tile.vectors; ++v) {
              const Dim offset = (first_row + r) * c_stride + v * lanes + lane;
              const Expr sum = read(sums[r * tile.vectors + v]);
              builder.store(in.c, offset, adds ? load(in.c, offset) + sum : sum);
            }
          });
        }
      };
      builder.when(is_first, [&] { store_all(false); }, [&] { store_all(true); });
    });
  });
  return std::make_shared<kernel::Function>(
      kernel::Function{str("tile_", info(type).ir_name, "_", tile.rows, "x", tile.vectors * lanes,
                           tile.is_bounded ? "_bounded" : ""),
                       in.all(),
                       {a_stride, panel_stride, c_stride, depth, rows, pace, is_first},
                       builder.finish()});
}

}  // namespace supple::schedule::cpu
