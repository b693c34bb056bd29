// Matrix products and convolutions.
//
// A block computes one tile of the result. It walks along the depth with three slots of shared
// memory for each operand: while it multiplies one, copies into the other two are under way. The
// host picks the tiling from the sizes of the run. Where the tiles are too few to fill the GPU, the
// depth is split among several blocks.

#include <array>
#include <functional>

#include "ops/windows.h"
#include "schedule/cuda/cuda.h"
#include "schedule/cuda/product.h"
#include "schedule/cuda/split.h"
#include "schedule/cuda/sums.h"

namespace supple::schedule::cuda {
namespace {

struct Tiling {
  const char* name;
  int rows, columns, depth_bytes, threads;
  /// So many fit on a multiprocessor, so that one multiplies while another waits at a barrier.
  int resident = 1;
};

constexpr Tiling kLarge{"large", 128, 128, 64, 256, 2};
constexpr Tiling kTall{"tall", 128, 64, 64, 128};
constexpr Tiling kMedium{"medium", 64, 64, 64, 128};
constexpr Tiling kNarrow{"narrow", 128, 32, 64, 128};
constexpr Tiling kFewRows{"few_rows", 16, 64, 128, 128};

constexpr int kSlots = 3;

/// The most blocks that should share `depth`. Each must have enough to repay their meeting, and one
/// block reads the sums of all.
Dim most_parts(const Dim& depth) { return min(depth / 256, clamp(depth / 1024, 8, 32)); }

Dim tiles_of(const Product& p, const Tiling& tiling) {
  return product(p.batch) * ceil_div(p.rows, tiling.rows) * ceil_div(p.columns, tiling.columns);
}

/// Whether tiles would be mostly empty.
bool is_too_small(const Product& p) {
  constexpr int64_t kFewColumns = 8;
  constexpr int64_t kFewSums = 64;
  constexpr int64_t kShallow = 8;
  constexpr int64_t kModestDepth = 128;
  const bool has_narrow_groups =
      p.is_grouped && p.batch[0] != Dim(1) && prove(le(p.columns, kFewColumns));
  return has_narrow_groups || prove(le(p.depth, kShallow)) ||
         (prove(le(p.rows * p.columns, kFewSums)) && prove(le(p.depth, kModestDepth)));
}

/// One operand of a block's product.
struct Side {
  Side(ThreadBlock& block, const Operand& source, const Dim& start, DType type, int outer,
       int depth)
      : operand(source),
        first(start),
        tile(block, type, outer, depth, lies_along_depth(source, type), kSlots) {}

  Operand operand;
  Dim first;
  Tile tile;
};

/// Adds the product of `steps` tiles of each operand, from number `start` on. Where both are plain
/// copies the loop has no branch, so its address arithmetic can mingle with its multiplications.
void multiply(ThreadBlock& block, const Sums& sums, const Side& a, const Side& b, const Dim& start,
              const Dim& steps) {
  Builder& builder = block.builder;
  const auto depth_at = [&](const Dim& step) {
    return let_size(builder, "next", start + step) * a.tile.depth;
  };
  builder.loop("ahead", kSlots - 1, [&](const Dim& step) {
    const Dim k = depth_at(step);
    for (const Side* side : {&a, &b}) {
      fetch(block, side->tile.in_slot(step), side->operand, side->first, k, lt(step, steps));
    }
    block.commit_copies();
  });
  const kernel::Variable turn = builder.declare("turn", kernel::constant(DType::I32, 0));
  builder.loop("step", steps, [&](const Dim& step) {
    // After this the oldest slot is full, and all threads are done with the one before it.
    block.await_copies(kSlots - 2);
    const Dim oldest = builder.let("oldest", cast(read(turn), DType::I64), {0, kSlots - 1});
    const Dim idle = builder.let("idle", select(eq(oldest, 0), kSlots - 1, oldest - 1));
    const Dim k = depth_at(step + kSlots - 1);
    const auto begin = [&](const Side& side) {
      return begin_fetch(block, side.tile.in_slot(idle), side.operand, side.first, k,
                         lt(step + kSlots - 1, steps));
    };
    const std::array ends{begin(a), begin(b)};
    block.commit_copies();
    sums.add_product(a.tile.in_slot(oldest), b.tile.in_slot(oldest));
    for (const Builder::Scope& end : ends) end();
    builder.assign(turn,
                   cast(kernel::index(select(eq(oldest, kSlots - 1), 0, oldest + 1)), DType::I32));
  });
}

void write_tiles(Grid& grid, const ir::Var& anchor, const Product& p, const Tiling& tiling,
                 const Split& split) {
  Builder& builder = grid.builder;
  const Dim& parts = split.parts();
  const kernel::Buffer partials =
      split.memory(grid, "partials", compute_type(anchor->tensor().dtype),
                   int64_t{tiling.rows} * tiling.columns);
  const Arithmetic arithmetic(grid, anchor);
  const DType type = arithmetic.tile_type;
  const int depth = tiling.depth_bytes / static_cast<int>(size_of(type));
  const Dim steps = let_size(builder, "steps", ceil_div(ceil_div(p.depth, depth), parts));
  // Blocks that run together cover the shorter side, so the larger operand is read from memory
  // once.
  const Dim down = let_size(builder, "down", ceil_div(p.rows, tiling.rows), 1);
  const Dim across = let_size(builder, "across", ceil_div(p.columns, tiling.columns), 1);
  const Dim longer = let_size(builder, "longer", max(down, across), 1);
  const Dim shorter = let_size(builder, "shorter", min(down, across), 1);
  const Shape blocks = ops::joined(p.batch, {parts, longer, shorter});

  grid.launch(tiling.name, product(blocks), tiling.threads, [&](ThreadBlock& block) {
    block.leave_room_for(tiling.resident);
    const Shape at = let_index(builder, block.number, blocks);
    const Shape batch = ops::leading(at, 3);
    const Dim& part = at.end()[-3];
    const auto start = [&](const Dim& is_longer, int size) {
      return let_size(builder, "tile", select(is_longer, at.end()[-2], at.back())) * size;
    };
    const Dim row = start(ge(down, across), tiling.rows);
    const Dim column = start(lt(down, across), tiling.columns);

    const Side a(block, p.left(batch), row, type, tiling.rows, depth);
    const Side b(block, p.right(batch), column, type, tiling.columns, depth);
    const Sums sums(block, arithmetic, a.tile, b.tile);
    const Dim left = ceil_div(p.depth, depth) - part * steps;
    multiply(block, sums, a, b, part * steps, let_size(builder, "own", clamp(left, 0, steps)));

    const Dim tile = ops::flatten(ops::joined(batch, {at.end()[-2], at.back()}),
                                  ops::joined(p.batch, {longer, shorter}));
    const auto finish = [&](const Dim& i, const Dim& j, const Expr& sum) {
      write_epilogue(grid.kernel, anchor, place_of(p, batch, row + i, column + j), sum);
    };
    split.join(
        block, tile, [&] { sums.leave(partials, split.slot(tile, part), p.rows - row); },
        [&] { sums.gather(partials, split.slot(tile, 0), parts, p.rows - row); },
        [&] { sums.hand_over(p.rows - row, p.columns - column, lanes_for(p.columns), finish); });
  });
}

void write_split(Grid& grid, const ir::Var& anchor, const Product& p, const Tiling& usual) {
  const auto write = [&](const Tiling& tiling) {
    write_tiles(grid, anchor, p, tiling, Split(grid, tiles_of(p, tiling), most_parts(p.depth)));
  };
  // An image so small is too rare to be worth the time that the driver takes to compile for it.
  grid.builder.when(
      p.is_grouped ? Dim(0) : le(p.rows, kFewRows.rows), [&] { write(kFewRows); },
      [&] { write(usual); });
}

void write_tiled(Grid& grid, const ir::Var& anchor, const Product& p) {
  if (prove(le(p.columns, kNarrow.columns))) return write_split(grid, anchor, p, kNarrow);
  // Tall tiles serve where large ones would be empty for an eighth or more. Without tensor cores
  // they always do: a thread then has so many registers that only one large block would fit.
  const Dim is_wasteful =
      le(8 * round_up(p.columns, kTall.columns), 7 * round_up(p.columns, kLarge.columns));
  const Tiling& large =
      prove(is_wasteful) || !Arithmetic(grid, anchor).uses_tensor_cores ? kTall : kLarge;
  // So many sums of 64 bits would not fit the registers.
  Dim is_large = size_of(anchor->tensor().dtype) <= 4 ? 1 : 0;
  is_large = both(is_large, both(gt(p.rows, large.rows / 2), gt(p.columns, large.columns / 2)));
  is_large = both(is_large, ge(tiles_of(p, large), grid.gpu().processors));
  grid.builder.when(
      is_large, [&] { write_tiles(grid, anchor, p, large, {}); },
      [&] { write_split(grid, anchor, p, kMedium); });
}

}  // namespace

void write_contraction(Grid& grid, const ir::Var& anchor) {
  const Elements& elements = grid.kernel.elements;
  const Product p = ops::is_convolution(anchor) ? conv_product(elements, anchor)
                                                : matmul_product(elements, anchor);
  if (is_too_small(p)) return write_formula(grid, elements);
  // Tensor cores multiply the empty rows of a tile at next to no cost.
  const int64_t most_rows = Arithmetic(grid, anchor).uses_tensor_cores ? 2 : 4;
  grid.builder.when(
      p.is_grouped ? Dim(0) : suits_one_row(grid, p, most_rows),
      [&] { write_one_row(grid, anchor, p); }, [&] { write_tiled(grid, anchor, p); });
}

}  // namespace supple::schedule::cuda
