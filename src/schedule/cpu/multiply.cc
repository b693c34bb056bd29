// Tiling-factor dispatch.
//
// With T rows in the largest tile, m rows are T * k + r: the full tile runs k times and then the
// tile made for residue r, so no hot loop checks a bound. The columns are dispatched likewise, to
// the widest tiles that they fill. A few rows in all would leave the multiply-add units waiting on
// their own results, so they get wider tiles.
//
// These are helpers: a whole model shares one copy, whatever its producers and epilogues are.

#include "schedule/cpu/multiply.h"

#include <bit>

#include "schedule/cpu/tile.h"

namespace supple::schedule::cpu {
namespace {

using Helper = Helpers::Helper;
using kernel::Pointer;

/// Independent sums that keep two multiply-add units with a latency of four busy.
constexpr int kSumsInFlight = 8;
constexpr int64_t kCacheLine = 64;
/// Each chunk of the depth loads and stores the results again, which fewer steps do not repay.
constexpr int64_t kMinChunk = 128;

class Dispatcher {
 public:
  Dispatcher(const target::Target& target, DType type, int variants)
      : target_(target),
        type_(type),
        variants_(variants),
        width_(target.panel_width(type)),
        widest_(target.tile_panels() * kVectorsPerPanel),
        in_(type) {}

  Helper finish(std::string name) {
    by_size(1);
    return std::make_shared<kernel::Function>(
        kernel::Function{std::move(name),
                         in_.all(),
                         {a_stride_, c_stride_, rows_, vectors_, depth_, longest_},
                         builder_.finish()});
  }

 private:
  /// Part of the product: the steps `chunk` of the columns from `vector` on.
  struct Part {
    Dim vector;
    Span chunk;
    Pointer next;
    Dim pace = 0;
  };

  Dim right_offset(const Dim& vector, const Dim& step) const {
    return (vector / kVectorsPerPanel * depth_ + step) * width_;
  }

  void run(const Tile& tile, const Span& rows, const Part& part) {
    Helper& helper = tiles_[tile];
    if (!helper) helper = make_tile(target_, type_, tile);
    builder_.call(helper,
                  {{in_.a, rows.begin * a_stride_ + part.chunk.begin},
                   {in_.b, right_offset(part.vector, part.chunk.begin)},
                   {in_.c, rows.begin * c_stride_ + part.vector * target_.lanes(type_)},
                   part.next},
                  {a_stride_, depth_ * width_, c_stride_, part.chunk.count, rows.count, part.pace,
                   eq(part.chunk.begin, 0)});
  }

  /// Covers the columns with strips of `widest` vectors, and then with one of each smaller power
  /// of two at most. `body` receives a strip's first vector and its width.
  void for_each_strip(int widest, const std::function<void(const Dim&, int)>& body) {
    builder_.loop("strip", vectors_ / widest, [&](const Dim& i) { body(i * widest, widest); });
    for (int vectors = widest / 2; vectors > 0; vectors /= 2) {
      builder_.when(ge(vectors_ % (2 * vectors), vectors),
                    [&] { body(vectors_ / (2 * vectors) * (2 * vectors), vectors); });
    }
  }

  void by_size(int rows) {
    if (rows * widest_ >= kSumsInFlight || rows > variants_) return many_rows();
    const auto few_rows = [&] {
      const unsigned enough = (kSumsInFlight + rows - 1) / rows;
      for_each_strip(static_cast<int>(std::bit_ceil(enough)), [&](const Dim& vector, int vectors) {
        run({rows, vectors}, {0, rows}, {vector, {0, depth_}, {in_.b}});
      });
    };
    builder_.when(eq(rows_, rows), few_rows, [&] { by_size(rows + 1); });
  }

  /// The depth goes in chunks, so that a chunk of a strip stays in the cache while all the rows
  /// pass it. Meanwhile the tiles, each doing its share, prefetch the chunk that is next.
  void many_rows() {
    const Dim chunks = let_size(builder_, "chunks", max(ceil_div(depth_, longest_), 1), 1);
    const Dim length =
        let_size(builder_, "length", round_up(ceil_div(depth_, chunks), kTileUnroll));
    const Dim full = let_size(builder_, "full", rows_ / target_.tile_rows());
    const Dim pace = let_size(builder_, "pace",
                              min(ceil_div(width_, max(full, 1)),
                                  kCacheLine / size_of(type_) / prefetch_period(target_, type_)));
    builder_.loop("chunk", chunks, [&](const Dim& i) {
      const Span chunk{i * length,
                       let_size(builder_, "steps", clamp(depth_ - i * length, 0, length))};
      for_each_strip(widest_, [&](const Dim& vector, int vectors) {
        const Dim wraps = ge(vector + vectors, vectors_);
        const Dim ahead = select(wraps, right_offset(0, chunk.begin + length),
                                 right_offset(vector + vectors, chunk.begin));
        builder_.when(
            both(wraps, eq(i + 1, chunks)),
            [&] { all_rows(vectors, full, {vector, chunk, {in_.next}, pace}); },
            [&] { all_rows(vectors, full, {vector, chunk, {in_.b, ahead}, pace}); });
      });
    });
  }

  void all_rows(int vectors, const Dim& full, Part part) {
    const int most = target_.tile_rows();
    const Tile bounded{most, vectors, true};
    if (variants_ == 0) return run(bounded, {0, rows_}, part);
    builder_.when(gt(full, 0), [&] { run({most, vectors}, {0, full * most}, part); });
    const Span residue{full * most, rows_ - full * most};
    part.pace = select(eq(full, 0), part.pace, 0);
    for (int r = 1; r <= variants_; ++r) {
      builder_.when(eq(residue.count, r), [&] { run({r, vectors}, residue, part); });
    }
    if (variants_ == most - 1) return;
    builder_.when(gt(residue.count, variants_), [&] { run(bounded, residue, part); });
  }

  const target::Target& target_;
  DType type_;
  int variants_;
  int width_;
  int widest_;  ///< Vectors in the largest tile.
  TileOperands in_;
  Dim a_stride_ = Dim::symbol("a_stride");
  Dim c_stride_ = Dim::symbol("c_stride");
  Dim rows_ = Dim::symbol("rows");
  Dim vectors_ = Dim::symbol("vectors");
  Dim depth_ = Dim::symbol("depth");
  Dim longest_ = Dim::symbol("chunk", {1, shape::kMaxExtent});
  Builder builder_;
  std::map<Tile, Helper> tiles_;
};

}  // namespace

void multiply(const Kernel& kernel, const Matrix& a, const Pointer& b, const Matrix& c,
              const Block& block, const Pointer& next) {
  const Options& options = kernel.options;
  const target::Target& target = options.target;
  const DType type = b.buffer->type;
  const int all = target.tile_rows() - 1;
  const int variants = std::clamp(options.residue_variants.value_or(all), 0, all);
  const std::string name = str("multiply_", info(type).ir_name);
  const Helper helper =
      options.helpers->get(name, [&] { return Dispatcher(target, type, variants).finish(name); });
  const Dim vectors = ceil_div(block.columns, target.lanes(type));
  const int64_t step_bytes = target.tile_panels() * kVectorsPerPanel * target.vector_bytes;
  const Dim chunk =
      kernel.tuned(Knob::Chunk, std::max(kMinChunk, target.l1_bytes / 2 / step_bytes));
  kernel.builder.call(helper, {a.start, b, c.start, next},
                      {a.stride, c.stride, block.rows, vectors, block.depth, chunk});
}

Multiplier by_panels(const Kernel& kernel, const Pointer& panels, const Dim& first,
                     const Dim& depth) {
  const int width = kernel.options.target.panel_width(panels.buffer->type);
  return [=, &kernel](const Matrix& a, const Dim& rows, const Span& columns, const Matrix& c) {
    const Pointer own{panels.buffer, panels.offset + (columns.begin - first * width) * depth};
    multiply(kernel, a, own, c, {rows, columns.count, depth},
             {own.buffer, own.offset + round_up(columns.count, width) * depth});
  };
}

}  // namespace supple::schedule::cpu
