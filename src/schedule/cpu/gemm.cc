// The loop nest around the micro-kernels.
//
// A task takes some rows and some panels of one product. It walks its rows in blocks, and for each
// block its panels in groups: a group's results go to scratch, and from there through the epilogue
// while they are still in the cache. blocking.cc has the sizes of all these.

#include "schedule/cpu/gemm.h"
#include "schedule/cpu/matrices.h"
#include "schedule/cpu/rows.h"

namespace supple::schedule::cpu {
namespace {

/// How far ahead a tile fetches results that it stores itself.
constexpr int64_t kColumnsAhead = 64;

}  // namespace

Span columns_of(Builder& builder, const Span& panels, int width, const Dim& columns) {
  const Dim begin = panels.begin * width;
  if (exact_quotient(columns, width)) return {begin, panels.count * width};
  return {begin, let_size(builder, "columns", min(panels.count * width, columns - begin))};
}

Dim padded_stride(const Dim& length) { return round_up(length, 32) + 16; }

void with_gemm(const Kernel& kernel, const Gemm& gemm, const ScheduleUser& use) {
  Builder& builder = kernel.builder;
  const GemmSize& size = gemm.size;
  const GemmFormat& format = gemm.format;
  const Blocking blocking(
      builder, size, format, kernel.options.target.l2_bytes,
      [&](Knob knob, const Dim& untuned) { return kernel.tuned(knob, untuned); });

  const auto share_among_threads = [&](const Schedule::Task& task) {
    const TaskGrid grid =
        split_into_tasks(builder, size, blocking, format.tile_rows, thread_count(builder));
    const Shape tasks = ops::joined(size.batch, {grid.panel_parts, grid.row_parts});
    builder.parallel(product(tasks), [&](const Dim& number) {
      Shape position = ops::unflatten(number, tasks);
      for (Dim& part : position) part = let_size(builder, "part", part);
      const Span panels = share(builder, blocking.panels, grid.panel_parts, position.end()[-2]);
      const Span rows =
          share(builder, size.rows, grid.row_parts, position.back(), format.tile_rows);
      task({{gemm.first_row + rows.begin, rows.count},
            panels,
            largest_share(blocking.panels, grid.panel_parts),
            ops::leading(position, 2)});
    });
  };
  const auto compute = [&](const Share& own, const Sink& sink) {
    const Multiplier multiply_by_right = gemm.right(own.batch, own.panels, own.most_panels);
    const Gemm::Rows left = gemm.left(own.batch, blocking.block_rows);
    const Dim stride = (blocking.group_panels + 1) * format.width();
    const kernel::Buffer results =
        builder.scratch("results", format.sums, blocking.block_rows * stride);

    const auto [first_row, first_column] = gemm.corner(own.batch);
    const std::vector<Matrix> wanted =
        kernel.stage.attention ? std::vector<Matrix>() : matrices_of_epilogue(kernel, sink);
    // Without an epilogue, a shallow product would spend much of its time copying from scratch.
    const bool may_store =
        kernel.value == kernel.stage.anchor && !wanted.empty() && sink.buffer->type == format.sums;
    for_each_block(builder, own.rows, blocking.block_rows, format.tile_rows, [&](const Span& rows) {
      const Matrix a = left(rows);
      const auto multiply_group = [&](const Span& group) {
        const Span columns = columns_of(builder, group, format.width(), size.columns);
        Matrix c{{results}, stride};
        for (const Matrix& whole : wanted)
          c.wanted.push_back(whole.from(first_row + rows.begin, first_column + columns.begin));
        const auto result = [&](const Dim& row, const Dim& column) {
          return load(results, row * stride + column - first_column - columns.begin);
        };
        const Dim is_direct =
            may_store ? both(le(size.depth, kShallow), eq(columns.count % format.lanes(), 0))
                      : Dim(0);
        builder.when(
            is_direct,
            [&] {
              Matrix direct = c.wanted[0];
              direct.wanted = {direct.from(0, kColumnsAhead)};
              multiply_by_right(a, rows.count, columns, direct);
            },
            [&] {
              multiply_by_right(a, rows.count, columns, c);
              write_epilogue(kernel, {first_row + rows.begin, rows.count},
                             {first_column + columns.begin, columns.count}, result, sink);
            });
      };
      for_each_block(builder, own.panels, blocking.group_panels, format.tile_panels,
                     multiply_group);
    });
  };
  use({share_among_threads, compute});
}

}  // namespace supple::schedule::cpu
