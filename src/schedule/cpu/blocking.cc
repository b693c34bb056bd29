// If all the panels fit in the second-level cache, or are shallow, blocks are short and wide, so
// the input and the output stream. Otherwise they are tall, so that each panel that comes from afar
// serves many rows.

#include "schedule/cpu/blocking.h"

namespace supple::schedule::cpu {
namespace {

// Rows of a block, as multiples of the largest tile's.
constexpr int64_t kShortBlock = 24;
constexpr int64_t kTallBlock = 144;
// Columns of a group. A short block of wide results takes 24 KiB, which stays in the first-level
// cache until the epilogue reads it. A tall block's results go to the second level anyway, and
// narrower ones leave more of it to the panels.
constexpr int64_t kWideGroup = 256;
constexpr int64_t kNarrowGroup = 128;
/// Fewer panels than this do not pay for reading the left operand again.
constexpr int64_t kMinPanelsPerTask = 4;
/// Fetching a panel from memory takes about as long as multiplying this many rows by it.
constexpr int64_t kRowsPerFetch = 8;

}  // namespace

Blocking::Blocking(Builder& builder, const GemmSize& size, const GemmFormat& format,
                   int64_t l2_bytes, const Tuned& tuned)
    : panels(let_size(builder, "panels", ceil_div(size.columns, format.width()), 1)) {
  const int width = format.width();
  // The panels get half of the cache. The left operand and the results pass through the other.
  const Dim is_small =
      either(le(size.depth, kShallow),
             le(size.depth * panels * width + size.extra_row_elements * kShortBlock,
                l2_bytes / 2 / size_of(format.sums)));
  const Dim is_in_place = size.computes_right ? le(size.rows, 2) : Dim(0);
  const Dim widest = tuned(Knob::GroupColumns, select(is_in_place, kLongestStrip,
                                                      select(is_small, kWideGroup, kNarrowGroup)));
  group_panels = let_size(builder, "group",
                          round_up(min(ceil_div(widest, width), panels), format.tile_panels), 1);

  // Short rows let a block be up to four times as tall in the same memory, which spreads its fixed
  // costs. Attention's scores are long rows, so its tall blocks are shorter.
  const Dim row_elements = group_panels * width + size.depth;
  const Dim streaming =
      clamp(kShortBlock * kWideGroup / row_elements / kShortBlock, 1, 4) * kShortBlock;
  const Dim tall = size.extra_row_elements == Dim(0) ? kTallBlock : 2 * kShortBlock;
  const Dim tallest =
      let_size(builder, "tallest", tuned(Knob::BlockRows, select(is_small, streaming, tall)), 1);
  block_rows =
      let_size(builder, "most_rows", round_up(min(tallest, size.rows), format.tile_rows), 1);

  // Each task that splits the rows fetches all its panels, or even packs them, and needs enough
  // rows to repay that.
  least_task_rows = tuned(Knob::SplitRows, size.computes_right
                                               ? Dim(kTallBlock)
                                               : select(is_small, kShortBlock, kTallBlock * 2 / 3));
}

TaskGrid split_into_tasks(Builder& builder, const GemmSize& size, const Blocking& blocking,
                          int tile_rows, const Dim& threads) {
  const Dim& panels = blocking.panels;
  const Dim batch = product(size.batch);
  const Dim each = max(size.rows, kRowsPerFetch) * panels * (size.depth + kRowsPerFetch);
  // Small products stay whole however many there are, so their loops have constant bounds.
  if (is_one_task(each)) return {1, 1};
  const Dim cycles = batch * each;
  const Dim parts =
      let_size(builder, "parts", ceil_div(task_count(builder, threads, cycles), batch), 1);
  if (parts == Dim(1)) return {1, 1};

  // Rows are split first, since that repeats no work on the left operand, but only if each thread
  // gets the same number of parts.
  const Dim possible =
      let_size(builder, "possible", clamp(size.rows / blocking.least_task_rows, 1, parts), 1);
  const Dim has_rows = ge(possible, threads);
  const Dim by_rows =
      let_size(builder, "by_rows", select(has_rows, possible / threads * threads, 1), 1);

  // Panels make up the rest. A left operand that is computed is repeated only to occupy threads.
  const Dim most =
      size.computes_left ? select(has_rows, 1, threads) : max(threads, panels / kMinPanelsPerTask);
  const Dim wanted =
      let_size(builder, "wanted", min(min(ceil_div(parts, by_rows), most), panels), 1);
  const Dim even =
      select(either(has_rows, lt(wanted, threads)), wanted, wanted / threads * threads);
  const Dim by_panels = let_size(builder, "panel_parts", even, 1);

  // With too few panels as well, short runs of rows are better than idle threads.
  const Dim needed = min(ceil_div(min(parts, threads), by_panels), ceil_div(size.rows, tile_rows));
  return {let_size(builder, "row_parts", max(by_rows, needed), 1), by_panels};
}

}  // namespace supple::schedule::cpu
