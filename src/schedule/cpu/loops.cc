#include "schedule/cpu/loops.h"

#include <algorithm>

#include "ops/indexing.h"

namespace supple::schedule::cpu {
namespace {

/// Handing a task to another thread costs about a tenth of this.
constexpr int64_t kCyclesPerTask = 8000;
constexpr int64_t kTasksPerThread = 4;
constexpr int64_t kMaxThreads = 1 << 16;

}  // namespace

Dim thread_count(Builder& builder) {
  return builder.let("threads", kernel::threads(), {1, kMaxThreads});
}

bool is_one_task(const Dim& cycles) { return prove(lt(cycles, 2 * kCyclesPerTask)); }

Dim task_count(Builder& builder, const Dim& threads, const Dim& cycles) {
  if (is_one_task(cycles)) return 1;
  const Dim worthwhile = let_size(builder, "worthwhile", cycles / kCyclesPerTask);
  const Dim each = min(worthwhile / threads, kTasksPerThread);
  const Dim tasks =
      select(eq(threads, 1), 1, select(eq(each, 0), max(worthwhile, 1), each * threads));
  return let_size(builder, "tasks", tasks, 1);
}

Span share(Builder& builder, const Dim& extent, const Dim& parts, const Dim& part, int64_t unit) {
  if (parts == Dim(1)) return {0, extent};
  const Dim units = ceil_div(extent, unit);
  const Dim begin = let_size(builder, "first", units * part / parts) * unit;
  const Dim end = min(units * (part + 1) / parts * unit, extent);
  return {begin, let_size(builder, "count", end - begin)};
}

Dim largest_share(const Dim& extent, const Dim& parts, int64_t unit) {
  return ceil_div(ceil_div(extent, unit), parts) * unit;
}

void for_each_block(Builder& builder, const Span& whole, const Dim& most, int64_t unit,
                    const std::function<void(const Span&)>& body) {
  const Dim blocks = let_size(builder, "blocks", ceil_div(whole.count, most));
  builder.loop("block", blocks, [&](const Dim& block) {
    const Span part = share(builder, whole.count, blocks, block, unit);
    body({whole.begin + part.begin, part.count});
  });
}

Span own_cells(const Kernel& kernel, const Shape& grid, int64_t unit, int64_t cells) {
  if (!kernel.band) return {0, product(grid)};
  const Band& band = *kernel.band;
  const Dim line = product(std::span(grid).subspan(2));
  return {
      let_size(kernel.builder, "first",
               (band.first_image * grid[1] + band.first_row / unit * cells) * line),
      let_size(kernel.builder, "count", band.images * ceil_div(band.rows, unit) * cells * line)};
}

void for_each_run(Builder& builder, const Shape& shape, const Span& rows,
                  const std::function<void(const Shape&, const Span&, const Dim&)>& body) {
  const Shape outer = ops::leading(shape);
  const Dim& width = shape.back();
  if (product(outer) == Dim(1)) return body(Shape(outer.size(), 0), rows, 0);

  const Dim end = rows.begin + rows.count;
  const Dim first_line = let_size(builder, "first_line", rows.begin / width);
  builder.loop("line", ceil_div(end, width) - first_line, [&](const Dim& step) {
    const Dim line = let_size(builder, "line", first_line + step);
    const Dim first = let_size(builder, "first", max(rows.begin - line * width, 0));
    const Dim count = let_size(builder, "count", min(end - line * width, width) - first);
    Shape index = ops::unflatten(line, outer);
    for (Dim& position : index) position = let_size(builder, "at", position);
    body(index, {first, count}, let_size(builder, "before", line * width + first - rows.begin));
  });
}

Dim pick(const Shape& values, const Dim& i) {
  Dim picked = values.back();
  for (int64_t k = std::ssize(values) - 1; k-- > 0;) {
    if (values[k] != values[k + 1]) picked = select(le(i, k), values[k], picked);
  }
  return picked;
}

void for_each_position(Builder& builder, const Shape& shape, const Span& rows,
                       const std::function<void(const Shape&, const Dim&)>& body) {
  Shape outer = shape;
  while (!outer.empty() && outer.back() == Dim(1)) outer.pop_back();
  const Shape ones(shape.size() - outer.size(), 0);
  if (outer.empty()) return builder.loop("row", rows.count, [&](const Dim&) { body(ones, 0); });
  for_each_run(builder, outer, rows, [&](const Shape& line, const Span& run, const Dim& before) {
    builder.loop("x", run.count, [&](const Dim& x) {
      body(ops::joined(ops::joined(line, {run.begin + x}), ones), before + x);
    });
  });
}

}  // namespace supple::schedule::cpu
