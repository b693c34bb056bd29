// The operators whose definitions are loops that run in order: scatter and cumulate.

#include <algorithm>
#include <utility>
#include <vector>

#include "ops/procedures.h"
#include "schedule/cuda/cuda.h"

namespace supple::schedule::cuda {
namespace {

/// One thread makes this many updates sooner than three launches do.
constexpr int64_t kFewUpdates = 16;
/// From this length on, a block is quicker along one line than a thread is.
constexpr int64_t kLongLine = 256;

/// Updates that differ along an axis that the result follows never meet, so only the others need to
/// keep their order.
void scatter_in_order(Grid& grid, const ops::Use& use, const Shape& apart, const Shape& ordered) {
  grid.for_each("scatter", apart, [&](const Shape& outer) {
    grid.builder.loops(ordered, [&](Shape index) {
      for (size_t axis = 0; axis < index.size(); ++axis) index[axis] = index[axis] + outer[axis];
      ops::write_update(use, grid.builder, grid.kernel.sink.buffer, index);
    });
  });
}

/// A thread for each update. They first find out which is the last one for each element.
void scatter_at_once(Grid& grid, const ops::Use& use) {
  Builder& builder = grid.builder;
  const Shape& updates = use.shape(1);
  const kernel::Buffer last = grid.temporary("last", DType::I64, product(use.result.shape));
  grid.for_each("clear", updates, [&](const Shape& index) {
    builder.store(last, ops::update_offset(use, builder, index), kernel::index(0));
  });
  grid.for_each("claim", updates, [&](const Shape& index) {
    const Dim offset = ops::update_offset(use, builder, index);
    builder.add(gpu::stmt(gpu::Raise{{last, offset}, ops::flatten(index, updates)}));
  });
  grid.for_each("scatter", updates, [&](const Shape& index) {
    const Dim offset = ops::update_offset(use, builder, index);
    const Expr own = kernel::index(ops::flatten(index, updates));
    builder.when(binary(kernel::BinaryOp::Eq, load(last, offset), own), [&] {
      ops::store_element(builder, grid.kernel.sink.buffer, offset, use.read(1, index));
    });
  });
}

/// A block for each line. Its threads first combine a stretch each, to learn where the next starts.
void cumulate_in_blocks(Grid& grid, const ops::Use& use, const Shape& lines) {
  Builder& builder = grid.builder;
  const int64_t axis = ops::kCumulate.decode(use.attributes).axis;
  const kernel::BinaryOp by = ops::kCumulate.decode(use.attributes).by;
  const Dim& length = use.result.shape[axis];
  const Dim stretch = let_size(builder, "stretch", ceil_div(length, kBlockThreads));
  grid.launch("stretches", product(lines), kBlockThreads, [&](ThreadBlock& block) {
    const Shape line = let_index(builder, block.number, lines);
    const Dim first = let_size(builder, "first", block.thread * stretch);
    const Dim count = let_size(builder, "count", clamp(length - first, 0, stretch));
    const auto at = [&](const Dim& step) {
      Shape index = line;
      index[axis] = first + step;
      return index;
    };
    const Expr own = kernel::reduce(by, count, [&](const Dim& i) { return use.read(0, at(i)); });
    const kernel::Buffer totals = block.shared("totals", own.type(), block.threads);
    builder.store(totals, block.thread, own);
    block.barrier();
    const kernel::Variable total = builder.declare(
        "total", kernel::reduce(by, block.thread, [&](const Dim& i) { return load(totals, i); }));
    builder.loop("step", count, [&](const Dim& step) {
      builder.assign(total, binary(by, read(total), use.read(0, at(step))));
      grid.kernel.store(at(step), read(total));
    });
  });
}

}  // namespace

void write_scatter(Grid& grid) {
  const Kernel& kernel = grid.kernel;
  const ops::Use use = kernel.elements.use(kernel.value);
  write_formula(grid, kernel.elements.with(kernel.value,
                                           [&](const Shape& index) { return use.read(0, index); }));

  const std::vector<int64_t> follows = ops::kScatter.decode(use.attributes).follows;
  Shape apart = use.shape(1);
  Shape ordered = use.shape(1);
  for (int64_t axis = 0; axis < std::ssize(apart); ++axis) {
    (std::ranges::find(follows, axis) == follows.end() ? apart : ordered)[axis] = 1;
  }
  grid.builder.when(
      ops::kScatter.decode(use.attributes).combine ? Dim(1) : le(product(ordered), kFewUpdates),
      [&] { scatter_in_order(grid, use, apart, ordered); }, [&] { scatter_at_once(grid, use); });
}

void write_cumulate(Grid& grid) {
  const Kernel& kernel = grid.kernel;
  const ops::Use use = kernel.elements.use(kernel.value);
  Shape lines = kernel.shape();
  const Dim length = std::exchange(lines[ops::kCumulate.decode(use.attributes).axis], 1);
  const Dim has_few_lines = lt(product(lines), grid.gpu().processors * gpu::kWarp);
  grid.builder.when(
      both(has_few_lines, ge(length, kLongLine)), [&] { cumulate_in_blocks(grid, use, lines); },
      [&] {
        grid.for_each("cumulate", lines, [&](const Shape& line) {
          ops::write_cumulated_line(use, grid.builder, kernel.sink.buffer, line);
        });
      });
}

}  // namespace supple::schedule::cuda
