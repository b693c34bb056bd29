// The blocking rules at real numbers: a processor with AVX2 and 512 KiB of second-level cache.

#include "schedule/cpu/blocking.h"

#include "passes/text.h"

namespace supple::schedule::cpu {
namespace {

/// Rows in a block, columns in a group, and the parts that rows and columns are split into.
using Choice = std::array<int64_t, 4>;

Choice choose(const GemmSize& size, int64_t threads = 2) {
  const target::Target target = target::parse("cpu:x86-64-v3");
  const ir::Module module =
      testing::parse(testing::program("f32[n, n]", "f32[?, ?]", "(matmul(%x, %x),)"));
  const GemmFormat format(target, testing::bindings_of<ir::Apply>(module).at(0));
  Builder builder;
  const Blocking blocking(builder, size, format, target.l2_bytes,
                          [](Knob, const Dim& untuned) { return untuned; });
  const TaskGrid grid = split_into_tasks(builder, size, blocking, format.tile_rows, threads);
  return {*blocking.block_rows.constant(), *blocking.group_panels.constant() * format.width(),
          *grid.row_parts.constant(), *grid.panel_parts.constant()};
}

TEST(Blocking, WeightsThatFitTheCacheGetShortWideBlocks) {
  EXPECT_EQ(choose({.rows = 3136, .columns = 256, .depth = 64}), (Choice{24, 256, 8, 1}));
}

TEST(Blocking, ShortRowsMakeTallerBlocks) {
  EXPECT_EQ(choose({.rows = 12544, .columns = 16, .depth = 32}), (Choice{96, 16, 8, 1}));
}

TEST(Blocking, LargeWeightsGetTallNarrowBlocks) {
  EXPECT_EQ(choose({.rows = 512, .columns = 3072, .depth = 768}), (Choice{144, 128, 4, 2}));
}

TEST(Blocking, OneRowIsSplitByItsColumns) {
  EXPECT_EQ(choose({.rows = 1, .columns = 3072, .depth = 768}), (Choice{6, 128, 1, 8}));
}

TEST(Blocking, AComputedLeftOperandIsNotComputedTwice) {
  EXPECT_EQ(choose({.rows = 196, .columns = 256, .depth = 2304, .computes_left = true}),
            (Choice{144, 128, 2, 1}));
}

TEST(Blocking, LongRowsOfScoresMakeShorterBlocks) {
  const GemmSize attention{.batch = {12},
                           .rows = 1500,
                           .columns = 64,
                           .depth = 1500,
                           .computes_left = true,
                           .computes_right = true,
                           .extra_row_elements = 1500};
  EXPECT_EQ(choose(attention), (Choice{48, 64, 1, 1}));
}

TEST(Blocking, LittleWorkOrOneThreadMakesOneTask) {
  EXPECT_EQ(choose({.rows = 8, .columns = 64, .depth = 64}), (Choice{12, 64, 1, 1}));
  EXPECT_EQ(choose({.rows = 512, .columns = 3072, .depth = 768}, 1), (Choice{144, 128, 1, 1}));
}

}  // namespace
}  // namespace supple::schedule::cpu
