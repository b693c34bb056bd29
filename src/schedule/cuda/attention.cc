// Flash attention: a product whose left operand is made row by row from the scores of another
// product.
//
// A few rows, as in decoding, would leave most of the GPU idle. Several blocks then share the keys
// of a softmax (split-K), and a second launch weighs their sums against each other.

#include "schedule/cuda/attention.h"

#include <cmath>

#include "schedule/cuda/cuda.h"

namespace supple::schedule::cuda {
namespace attention {
namespace {

using kernel::BinaryOp;
using ops::leading;

constexpr int kManyRows = 64;
constexpr int kFewRows = 16;
/// Queries up to this depth stay in shared memory. Others come a chunk at a time, again and again.
constexpr int64_t kResidentDepth = 128;
constexpr int kChunk = 32;
/// Shared keys come in parts of at least this many tiles.
constexpr int64_t kLeastTiles = 2;
constexpr int64_t kMostParts = 32;

int columns_for(const Dim& wanted, int rows) {
  if (rows == kManyRows && prove(le(wanted, 32))) return 32;
  return prove(le(wanted, 64)) ? 64 : 128;
}

Split split_keys(Grid& grid, const Plan& plan, const Dim& blocks) {
  const Product& outer = plan.outer;
  const Dim wanted = min(2 * grid.gpu().processors / blocks,
                         (plan.end_key - plan.first_key) / (kLeastTiles * plan.keys));
  const Dim parts = grid.builder.let("parts", clamp(wanted, 1, kMostParts));
  if (parts == Dim(1)) return {};
  const Dim rows = select(eq(parts, 1), 0, product(outer.batch) * outer.rows * parts);
  return {parts, grid.temporary("sums", DType::F32, rows * outer.columns),
          grid.temporary("largest", DType::F32, rows), grid.temporary("totals", DType::F32, rows)};
}

void join_parts(Grid& grid, const Plan& plan) {
  const Split& split = plan.split;
  const Shape& shape = plan.anchor->tensor().shape;
  write_formula(grid, grid.kernel.elements.with(plan.anchor, [&](const Shape& index) {
    const Dim first = ops::flatten(leading(index), leading(shape)) * split.parts;
    const auto largest = [&](const Dim& part) { return load(split.largest, first + part); };
    const Expr base = base_for(kernel::reduce(BinaryOp::Max, split.parts, largest));
    const auto weighed = [&](const kernel::Buffer& buffer, const Dim& stride, const Dim& offset) {
      return kernel::reduce(BinaryOp::Add, split.parts, [&](const Dim& part) {
        return load(buffer, (first + part) * stride + offset) * exp(largest(part) - base);
      });
    };
    return scaled(
        weighed(split.sums, shape.back(), index.back()),
        plan.factor_for(grid.kernel.elements, leading(index), base, weighed(split.totals, 1, 0)));
  }));
}

void attend(Grid& grid, int rows) {
  Plan plan(grid, rows);
  const Product& outer = plan.outer;
  Shape blocks = ops::joined(
      outer.batch, {ceil_div(outer.rows, plan.rows), ceil_div(outer.columns, plan.columns)});
  for (Dim& count : blocks) count = let_size(grid.builder, "count", count, 1);
  if (rows == kFewRows && plan.softmax) plan.split = split_keys(grid, plan, product(blocks));
  blocks.insert(blocks.end() - 2, plan.split.parts);
  grid.launch(rows == kFewRows ? "attend_few" : "attend", product(blocks), kThreads,
              [&](ThreadBlock& block) {
                const Shape position = let_index(grid.builder, block.number, blocks);
                write_block(grid.kernel, block, plan, position);
              });
  grid.builder.when(gt(plan.split.parts, 1), [&] { join_parts(grid, plan); });
}

}  // namespace

Plan::Plan(const Grid& grid, int rows)
    : anchor(grid.kernel.stage.anchor),
      scores(grid.kernel.stage.attention->scores),
      softmax(grid.kernel.stage.attention->softmax),
      first_key(grid.kernel.stage.attention->first_key),
      end_key(grid.kernel.stage.attention->end_key),
      outer(matmul_product(grid.kernel.elements, anchor, false)),
      inner(matmul_product(grid.kernel.elements, scores, false)),
      of_scores(grid, scores),
      of_values(grid, anchor),
      rows(rows),
      columns(columns_for(outer.columns, rows)),
      is_resident(prove(le(inner.depth, kResidentDepth))),
      depth(is_resident ? static_cast<int>(max(round_up(inner.depth, 16), 16).range().max)
                        : kChunk) {
  // Tiles of 32 bits would leave room for only one block on most multiprocessors.
  const bool is_wide = size_of(of_scores.tile_type) + size_of(of_values.tile_type) > 4;
  keys = is_wide && rows == kManyRows ? 32 : 64;
}

Expr Plan::factor_for(const Elements& elements, const Shape& row, const Expr& base,
                      const Expr& total) const {
  Expr divisor = total;
  if (const ir::Var& sink = softmax->sink) {
    const Shape index =
        ops::broadcast_index(ops::joined(row, {0}), anchor->tensor().shape, sink->tensor().shape);
    divisor = divisor + exp(elements.at(sink, index) - base);
  }
  // The largest score alone adds 1 to the total, unless every key is masked. Then the sums are 0.
  if (softmax->zeros_masked_rows) divisor = binary(BinaryOp::Max, divisor, number(1));
  // A divisor that is 0 or NaN makes all the weights NaN. The result is 0 all the same where a
  // guard clears them, or there are no keys.
  const Expr counts = softmax->clears_nan ? binary(BinaryOp::Lt, number(0), divisor)
                                          : kernel::condition(gt(outer.depth, 0));
  return blend(counts, number(1) / divisor, number(0));
}

Expr base_for(const Expr& largest) {
  return blend(binary(BinaryOp::Eq, largest, number(-HUGE_VAL)), number(0), largest);
}

Expr scaled(const Expr& sum, const Expr& factor) {
  return blend(binary(BinaryOp::Eq, factor, number(0)), number(0), sum * factor);
}

}  // namespace attention

void write_attention(Grid& grid) {
  using namespace attention;
  grid.builder.when(
      le(grid.kernel.stage.anchor->tensor().shape.end()[-2], 2 * kFewRows),
      [&] { attend(grid, kFewRows); }, [&] { attend(grid, kManyRows); });
}

}  // namespace supple::schedule::cuda
