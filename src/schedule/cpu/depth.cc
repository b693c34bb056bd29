#include "schedule/cpu/depth.h"

#include <algorithm>

#include "schedule/cpu/tile.h"

namespace supple::schedule::cpu {
namespace {

/// Each chunk loads and stores the results again, which fewer steps do not repay.
constexpr int64_t kMinChunk = 128;
/// The sum of this many equal terms, which is the worst case, is right to five digits.
constexpr int64_t kChunksPerSection = 512;
/// The results whose float64 totals are kept at once.
constexpr int64_t kTotalRows = 24;
constexpr int64_t kTotalColumns = 256;

}  // namespace

Matrix Matrix::from(const Dim& row, const Dim& column) const {
  Matrix rest = *this;
  rest.start.offset = start.offset + row * stride + column;
  rest.row_offsets.offset = row_offsets.offset + row;
  for (Matrix& other : rest.wanted) other = other.from(row, column);
  return rest;
}

/// A chunk of the widest strip of weights takes half of the first-level cache.
int64_t longest_chunk(const target::Target& target, const GemmFormat& format) {
  const int64_t step_bytes = format.tile_panels * format.width() * size_of(format.sums);
  return std::max(kMinChunk, target.l1_bytes / 2 / step_bytes);
}

Depth::Depth(const Kernel& kernel, Dim steps, const GemmFormat& format)
    : steps(std::move(steps)), lanes(format.lanes()) {
  const int64_t vector_bytes = lanes * size_of(format.sums);
  const Dim longest = kernel.tuned(Knob::Chunk, longest_chunk(kernel.options.target, format));
  const Dim& all = this->steps;
  const Dim vector = std::max<int64_t>(
      {kTileUnroll, vector_bytes / size_of(DType::F32), format.run / format.group()});
  const int64_t block = format.block_steps();
  const Dim unit = format.scales ? select(lt(block, all), block, vector) : vector;
  const Dim chunks = let_size(kernel.builder, "chunks", max(ceil_div(all, longest), 1), 1);
  chunk = let_size(kernel.builder, "chunk", round_up(max(ceil_div(all, chunks), 1), unit), 1);
  is_deep = format.sums == DType::F32 ? gt(all, longest * kChunksPerSection) : Dim(0);
}

Multiplier in_sections(const Kernel& kernel, const Depth& depth, SectionMultiplier multiply) {
  Builder& builder = kernel.builder;
  if (depth.is_deep == Dim(0)) {
    return [depth, multiply](const Matrix& a, const Dim& rows, const Span& columns,
                             const Matrix& c) { multiply(a, rows, columns, c, {0, depth.steps}); };
  }
  const int lanes = depth.lanes;
  const kernel::Buffer totals =
      builder.scratch("totals", DType::F64, select(depth.is_deep, kTotalRows * kTotalColumns, 0));

  // A product that is not deep passes once through each loop, so both kinds share their code.
  const auto in_parts = [depth, &builder](const Dim& extent, const Dim& most,
                                          const std::function<void(const Span&)>& body) {
    const Dim parts = let_size(builder, "parts", select(depth.is_deep, ceil_div(extent, most), 1));
    builder.loop("part", parts, [&](const Dim& part) {
      const Dim count = select(depth.is_deep, min(extent - part * most, most), extent);
      body({let_size(builder, "first", part * most), let_size(builder, "count", count)});
    });
  };
  return [=, &builder](const Matrix& a, const Dim& rows, const Span& columns, const Matrix& c) {
    in_parts(rows, kTotalRows, [&](const Span& down) {
      in_parts(columns.count, kTotalColumns, [&](const Span& across) {
        const Dim corner = c.start.offset + down.begin * c.stride + across.begin;
        in_parts(depth.steps, depth.chunk * kChunksPerSection, [&](const Span& section) {
          multiply(a.from(down.begin), down.count, {columns.begin + across.begin, across.count},
                   c.from(down.begin, across.begin), section);
          // Each section leaves the total so far in `c`.
          builder.loop("row", select(depth.is_deep, down.count, 0), [&](const Dim& row) {
            builder.vector_loop(round_up(across.count, lanes), lanes, [&](const Dim& column) {
              const Dim result = corner + row * c.stride + column;
              const Dim kept = row * kTotalColumns + column;
              const Expr before = select(kernel::condition(gt(section.begin, 0)),
                                         load(totals, kept), kernel::constant(DType::F64, 0));
              builder.store(totals, kept, before + cast(load(c.start.buffer, result), DType::F64));
              builder.store(c.start.buffer, result, cast(load(totals, kept), DType::F32));
            });
          });
        });
      });
    });
  };
}

}  // namespace supple::schedule::cpu
