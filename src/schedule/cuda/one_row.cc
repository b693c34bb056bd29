// A product of one row, which is bound by reading its right operand.
//
// A block takes a strip of columns, and its threads share out the depth. They read vectors straight
// into registers, since nothing is used twice. Strips are as narrow as it takes to give each
// multiprocessor one, down to a sector of memory. Each further row takes blocks of its own, which
// find the strip in the cache.

#include <algorithm>
#include <bit>

#include "schedule/cuda/product.h"

namespace supple::schedule::cuda {
namespace {

constexpr int kSectorBytes = 32;
constexpr int kNarrowest = kBlockThreads / gpu::kWarp;
constexpr int kUsualWidth = 32;
constexpr int kWidest = 128;
constexpr int kMostLanes = 8;
/// Up to this depth, one launch is quicker than two even where it leaves multiprocessors idle.
constexpr int64_t kModestDepth = 4096;

int strip_width(const Grid& grid, const Product& p) {
  const auto columns = p.columns.constant();
  if (!columns) return kUsualWidth;
  const auto least = std::max<int64_t>(kSectorBytes / size_of(p.type), kNarrowest);
  const int64_t share = std::clamp<int64_t>(*columns / grid.gpu().processors, least, kWidest);
  return static_cast<int>(std::bit_floor(static_cast<uint64_t>(share)));
}

}  // namespace

Dim suits_one_row(const Grid& grid, const Product& p, int64_t most_rows) {
  Shape batch;
  for (const Dim& extent : p.batch) batch.push_back(Dim::index("batch", extent));
  const Operand right = p.right(batch);
  if (right.run == 1 && lies_along_depth(right, p.type)) return 0;
  const Dim blocks = product(p.batch) * ceil_div(p.columns, strip_width(grid, p));
  return both(le(p.rows, most_rows),
              either(le(p.depth, kModestDepth), ge(2 * blocks, grid.gpu().processors)));
}

void write_one_row(Grid& grid, const ir::Var& anchor, const Product& p) {
  Builder& builder = grid.builder;
  const int width = strip_width(grid, p);
  const Dim strips = let_size(builder, "strips", ceil_div(p.columns, width), 1);
  const Shape blocks = ops::joined(p.batch, {strips, let_size(builder, "rows", p.rows, 1)});
  grid.launch("one_row", product(blocks), kBlockThreads, [&](ThreadBlock& block) {
    const Shape at = let_index(builder, block.number, blocks);
    const Shape batch = ops::leading(at, 2);
    const Dim start = at.end()[-2] * width;
    const Dim& row = at.back();
    const Operand left = p.left(batch);
    const Operand right = p.right(batch);

    const int vector = std::min(vector_of(right.run > 1 ? DType::I32 : p.type), kMostLanes);
    const int lanes = exact_quotient(right.outer, vector) ? vector : 1;
    const int across = width / lanes;
    const int slices = block.threads / across;
    const Dim slice = builder.let("slice", block.thread / across);
    const Dim own = builder.let("own", block.thread % across) * lanes;
    const DType type = compute_type(p.type);
    const kernel::Variable sum = builder.declare("sum", kernel::constant(type, 0), lanes);
    builder.when(lt(start + own, right.outer), [&] {
      const auto add_term = [&](const Dim& k) {
        builder.lanes(lanes, [&](const Dim& lane) {
          const Expr weight = right.element(start + own + lane, k);
          builder.assign(sum, mul_add(left.element(row, k), weight, read(sum)));
        });
      };
      const bool is_whole = exact_quotient(p.depth, right.run).has_value();
      for_each_strided(builder, slice, slices, ceil_div(p.depth, right.run), [&](const Dim& word) {
        for (int next = 0; next < right.run; ++next) {
          const Dim k = word * right.run + next;
          builder.when(is_whole ? Dim(1) : lt(k, p.depth), [&] { add_term(k); });
        }
      });
    });

    const int stride = width + kLanes;
    const kernel::Buffer partials = block.shared("partials", type, int64_t{slices} * stride);
    builder.lanes(lanes, [&](const Dim& lane) {
      builder.store(partials, slice * stride + own + lane, read(sum));
    });
    block.barrier();
    const int team = block.threads / width;
    const Dim column = builder.let("column", block.thread / team);
    const kernel::Variable total = builder.declare(
        "total", kernel::reduce(kernel::BinaryOp::Add, slices / team, [&](const Dim& i) {
          return load(partials, (i * team + block.thread % team) * stride + column);
        }));
    builder.add(gpu::stmt(gpu::AcrossThreads{kernel::BinaryOp::Add, total, team}));
    builder.when(both(eq(block.thread % team, 0), lt(start + column, p.columns)), [&] {
      write_epilogue(grid.kernel, anchor, place_of(p, batch, row, start + column), read(total));
    });
  });
}

}  // namespace supple::schedule::cuda
