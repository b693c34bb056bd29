// Flash attention: a product whose left operand is made row by row from the scores of another
// product. This file shares out the work, among blocks and among their threads.
//
// Heads that have the same keys are rows of one tile, so that those are read once. A few rows, as
// in decoding, would leave most of the GPU idle. Several blocks then share the keys of a softmax.

#include "schedule/cuda/attention.h"

#include "schedule/cuda/cuda.h"

namespace supple::schedule::cuda {
namespace attention {
namespace {

constexpr int kManyRows = 64;
constexpr int kFewRows = 16;
constexpr int kManyKeys = 64;
/// Queries up to this depth stay in shared memory. Others come a chunk at a time, again and again.
constexpr int64_t kResidentDepth = 128;
constexpr int kChunk = 32;

int columns_for(const Dim& wanted, int rows) {
  if (rows == kManyRows && prove(le(wanted, 32))) return 32;
  return prove(le(wanted, 64)) ? 64 : 128;
}

Shape tiles_of(const AttentionRows& all, int rows) {
  return ops::joined(all.groups(), {ceil_div(all.rows(), rows),
                                    ceil_div(all.columns(), columns_for(all.columns(), rows))});
}

/// Each part has at least two tiles of keys, and the weights of the parts fit one tile of scores.
Dim most_parts(const ir::Attention& attention) {
  if (!attention.softmax) return 1;
  return clamp((attention.end_key - attention.first_key) / (2 * kManyKeys), 1, kManyKeys);
}

bool gathers_for_weights(const Kernel& kernel) {
  const ir::Var& weights = operand(kernel.stage.anchor, 0);
  Shape index;
  for (const Dim& extent : weights->tensor().shape) index.push_back(Dim::index("i", extent));
  const Elements elements =
      kernel.elements.with(kernel.stage.attention->scores, [](const Shape&) { return number(1); });
  bool found = false;
  kernel::visit(elements.at(weights, index),
                [&](const Expr& part) { found = found || part.as<kernel::Bind>(); });
  return found;
}

void attend(Grid& grid, const AttentionRows& all, int rows) {
  Builder& builder = grid.builder;
  Plan plan(grid, all, rows);
  Shape tiles = tiles_of(all, rows);
  for (Dim& count : tiles) count = let_size(builder, "count", count, 1);
  if (rows == kFewRows)
    plan.split = Split(grid, product(tiles), most_parts(*grid.kernel.stage.attention));
  plan.sums = plan.split.memory(grid, "sums", DType::F32, int64_t{rows} * plan.columns);
  plan.largest = plan.split.memory(grid, "largest", DType::F32, rows);
  plan.totals = plan.split.memory(grid, "totals", DType::F32, rows);

  const Shape blocks = {product(tiles), plan.split.parts()};
  grid.launch(
      rows == kFewRows ? "attend_few" : "attend", product(blocks), kThreads,
      [&](ThreadBlock& block) {
        const Shape own = let_index(builder, block.number, blocks);
        const Shape at = let_index(builder, own[0], tiles);
        // Under a causal mask the last rows have the most to do, so they start first.
        const Dim row_tile = let_size(builder, "row_tile", tiles.end()[-2] - 1 - at.end()[-2]);
        write_block(
            grid.kernel, block, plan,
            {ops::leading(at, 2), row_tile * rows, at.back() * plan.columns, own[0], own[1]});
      });
}

}  // namespace

Plan::Plan(const Grid& grid, const AttentionRows& all, int rows)
    : all(all),
      anchor(grid.kernel.stage.anchor),
      scores(grid.kernel.stage.attention->scores),
      softmax(grid.kernel.stage.attention->softmax),
      first_key(grid.kernel.stage.attention->first_key),
      end_key(grid.kernel.stage.attention->end_key),
      of_scores(grid, scores),
      of_values(grid, anchor),
      rows(rows),
      columns(columns_for(all.columns(), rows)),
      is_resident(prove(le(all.depth(), kResidentDepth))),
      depth(is_resident ? static_cast<int>(max(round_up(all.depth(), 16), 16).range().max)
                        : kChunk),
      looks_up(gathers_for_weights(grid.kernel)) {
  // Tiles of 32 bits would leave room for only one block on most multiprocessors.
  const bool is_wide = size_of(of_scores.tile_type) + size_of(of_values.tile_type) > 4;
  keys = is_wide && rows == kManyRows ? kManyKeys / 2 : kManyKeys;
}

OwnScores::OwnScores(ThreadBlock& block, const Plan& plan, const Position& position)
    : team(block, kThreads / plan.rows),
      row(block.builder.let("row", block.thread / (kThreads / plan.rows))),
      index(plan.all.locate(
          position.group,
          let_size(block.builder, "own", min(position.first_row + row, plan.all.rows() - 1)))),
      builder_(block.builder),
      keys_(plan.keys),
      members_(kThreads / plan.rows),
      unrolls_(!plan.looks_up) {}

void OwnScores::for_vector(const Dim& number, const Builder::IndexScope& body) const {
  const Dim vector = number * members_ + team.member();
  builder_.lanes(kLanes, [&](const Dim& lane) { body(vector * kLanes + lane); });
}

void OwnScores::for_each(const Builder::IndexScope& body) const {
  builder_.loop("vector", keys_ / members_ / kLanes,
                [&](const Dim& number) { for_vector(number, body); });
}

void OwnScores::for_each_key(
    const Dim& first, const Dim& length,
    const std::function<void(const Dim&, const Dim&, const Dim&)>& body) const {
  const auto inside = [&](const Dim& j) { body(j, first + j, 1); };
  // Unrolled, the loads of a mask are all under way at once. Those of a gather would spill.
  const auto whole = [&] {
    if (!unrolls_) return for_each(inside);
    for (int number = 0; number < keys_ / members_ / kLanes; ++number) for_vector(number, inside);
  };
  const auto last = [&] {
    for_each([&](const Dim& j) { body(j, min(first + j, length - 1), lt(first + j, length)); });
  };
  builder_.when(le(first + keys_, length), whole, last);
}

}  // namespace attention

void write_attention(Grid& grid) {
  using namespace attention;
  const int64_t processors = grid.gpu().processors;
  const AttentionRows grouped(grid.kernel);
  const Dim most_blocks =
      product(tiles_of(grouped, kFewRows)) * most_parts(*grid.kernel.stage.attention);
  const AttentionRows all = grouped.apart_unless(ge(most_blocks, processors));
  const Dim has_many_rows =
      both(gt(all.rows(), 2 * kFewRows), ge(2 * product(tiles_of(all, kManyRows)), processors));
  grid.builder.when(
      has_many_rows, [&] { attend(grid, all, kManyRows); }, [&] { attend(grid, all, kFewRows); });
}

}  // namespace supple::schedule::cuda
