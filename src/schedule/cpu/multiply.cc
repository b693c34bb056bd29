// Tiling-factor dispatch.
//
// With T rows in the largest tile, m rows are T * k + r: the full tile runs k times and then the
// tile made for residue r, so no hot loop checks a bound. The columns are dispatched likewise, to
// the widest tiles that they fill. A few rows in all would leave the multiply-add units waiting on
// their own results, so they get wider tiles, and a short residue shares the rows of a full tile.
//
// These are helpers: a whole model shares one copy, whatever its producers and epilogues are.

#include "schedule/cpu/multiply.h"

#include <bit>

#include "schedule/cpu/rounded.h"
#include "schedule/cpu/tile.h"

namespace supple::schedule::cpu {
namespace {

using Helper = Helpers::Helper;
using kernel::Pointer;

/// Independent sums that keep two multiply-add units with a latency of four busy.
constexpr int kSumsInFlight = 8;

class Dispatcher {
 public:
  Dispatcher(const GemmFormat& format, int variants)
      : format_(format),
        variants_(variants),
        width_(format.step_elements()),
        per_panel_(format.panel_vectors()),
        widest_(format.tile_panels * per_panel_),
        in_(format) {}

  Helper finish(std::string name) {
    by_size(1);
    Shape scalars{a_stride_, c_stride_, rows_, vectors_,     depth_,    first_,
                  end_,      chunk_,    adds_, next_stride_, next_pace_};
    if (in_.scales) scalars.push_back(block_);
    scalars = ops::joined(scalars, wanted_strides_);
    return std::make_shared<kernel::Function>(
        kernel::Function{std::move(name), in_.all(), scalars, builder_.finish()});
  }

 private:
  /// Part of the product: the steps `chunk` of the columns from `vector` on.
  struct Part {
    Dim vector;
    Span chunk;
    Pointer next;
    Dim pace = 0;
    std::optional<Dim> next_stride = {};  ///< If it is not that of the panels at hand.
  };

  Dim right_offset(const Dim& vector, const Dim& step) const {
    return (vector / per_panel_ * depth_ + step) * width_;
  }

  void run(const Tile& tile, const Span& rows, const Part& part) {
    Helper& helper = tiles_[tile];
    if (!helper)
      helper = format_.run > 0 ? make_rounded_tile(format_, tile) : make_tile(format_, tile);
    const int lanes = format_.lanes();
    std::vector<Pointer> buffers{
        {in_.a,
         format_.is_indirect ? 0 : rows.begin * a_stride_ + format_.left_offset(part.chunk.begin)},
        {in_.b, right_offset(part.vector, part.chunk.begin)},
        {in_.c, rows.begin * c_stride_ + part.vector * lanes},
        part.next};
    Shape scalars{a_stride_,
                  depth_ * width_,
                  c_stride_,
                  part.chunk.count,
                  rows.count,
                  part.pace,
                  part.next_stride.value_or(depth_ * width_),
                  both(eq(part.chunk.begin, first_), negate(adds_))};
    const Dim blocks = ceil_div(depth_, block_);
    const Dim block = part.vector / per_panel_ * blocks + part.chunk.begin / block_;
    for (const kernel::Buffer& buffer : {in_.scales, in_.zeros}) {
      if (buffer) buffers.push_back({buffer, block * per_panel_ * lanes});
    }
    if (format_.is_indirect) {
      buffers.insert(buffers.end(),
                     {{in_.row_offsets, rows.begin}, {in_.step_offsets, part.chunk.begin}});
    }
    if (in_.scales) scalars.insert(scalars.end(), {block_, blocks * per_panel_ * lanes});
    for (int i = 0; i < kWantedMatrices; ++i) {
      buffers.push_back({in_.wanted[i], rows.begin * wanted_strides_[i] + part.vector * lanes});
      scalars.push_back(select(ge(part.chunk.begin + chunk_, end_), wanted_strides_[i], 0));
    }
    builder_.call(helper, buffers, scalars);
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

  /// The same for the largest tile. A strip of one vector has too few sums in flight, so a tile of
  /// four ends an odd number with three.
  void for_each_wide_strip(const std::function<void(const Dim&, int)>& body) {
    if (widest_ != 4 || format_.run > 0) return for_each_strip(widest_, body);
    const Dim last = let_size(builder_, "last", select(eq(vectors_, 1), 1, vectors_ % 2 * 3));
    const Dim even = let_size(builder_, "even", vectors_ - last);
    builder_.loop("strip", even / 4, [&](const Dim& i) { body(i * 4, 4); });
    builder_.when(gt(even % 4, 0), [&] { body(even - 2, 2); });
    for (const int vectors : {3, 1}) builder_.when(eq(last, vectors), [&] { body(even, vectors); });
  }

  /// No steps at all are one chunk too, which writes zeros.
  void for_each_chunk(const std::function<void(const Span&)>& body) {
    builder_.loop("chunk", max(ceil_div(end_ - first_, chunk_), 1), [&](const Dim& i) {
      const Dim begin = first_ + i * chunk_;
      body({begin, let_size(builder_, "steps", min(end_ - begin, chunk_))});
    });
  }

  void by_size(int rows) {
    if (rows * widest_ >= kSumsInFlight || rows > variants_ || per_panel_ == 1) return many_rows();
    const auto few_rows = [&] {
      const unsigned enough = (kSumsInFlight + rows - 1) / rows;
      for_each_strip(static_cast<int>(std::bit_ceil(enough)), [&](const Dim& vector, int vectors) {
        for_each_chunk([&](const Span& chunk) {
          const Pointer next{in_.b, right_offset(vector + vectors, chunk.begin)};
          run({rows, vectors}, {0, rows}, {vector, chunk, next, in_.scales ? width_ : 0});
        });
      });
    };
    builder_.when(eq(rows_, rows), few_rows, [&] { by_size(rows + 1); });
  }

  /// The depth goes in chunks, so that a chunk of a strip stays in the cache while all the rows
  /// pass it. Meanwhile the tiles, each doing its share, prefetch the chunk that is next.
  void many_rows() {
    const int most = format_.tile_rows;
    const Dim residue = rows_ % most;
    // Both halves must be residues themselves.
    const Dim is_short =
        both(gt(residue, 0), lt(residue, std::min(kSumsInFlight / widest_, most - 1)));
    const Dim splits =
        variants_ == most - 1 && most >= 6 ? both(is_short, gt(rows_, most)) : Dim(0);
    const Dim full = let_size(builder_, "full", rows_ / most - select(splits, 1, 0));
    const auto pace_for = [&](const Dim& elements) {
      return let_size(builder_, "pace",
                      min(ceil_div(elements, max(full, 1)),
                          kCacheLine / size_of(format_.right) / prefetch_period(format_)));
    };
    const Dim pace = pace_for(width_);
    const Dim last_pace = pace_for(next_pace_);
    for_each_chunk([&](const Span& chunk) {
      for_each_wide_strip([&](const Dim& vector, int vectors) {
        const Dim wraps = ge(vector + vectors, vectors_);
        const Dim ahead = select(wraps, right_offset(0, chunk.begin + chunk_),
                                 right_offset(vector + vectors, chunk.begin));
        builder_.when(
            both(wraps, ge(chunk.begin + chunk_, end_)),
            [&] { all_rows(vectors, full, {vector, chunk, {in_.next}, last_pace, next_stride_}); },
            [&] { all_rows(vectors, full, {vector, chunk, {in_.b, ahead}, pace}); });
      });
    });
  }

  void all_rows(int vectors, const Dim& full, Part part) {
    const int most = format_.tile_rows;
    const Tile bounded{most, vectors, true};
    if (variants_ == 0) return run(bounded, {0, rows_}, part);
    builder_.when(gt(full, 0), [&] { run({most, vectors}, {0, full * most}, part); });
    const Dim rest = let_size(builder_, "rest", rows_ - full * most);
    const Dim pace = part.pace;
    builder_.loop("half", select(gt(rest, most), 2, 1), [&](const Dim& half) {
      const Dim first = half * (rest / 2);
      const Dim count =
          let_size(builder_, "count", select(gt(rest, most), (rest + half) / 2, rest));
      part.pace = select(both(eq(full, 0), eq(half, 0)), pace, 0);
      for (int r = 1; r <= variants_; ++r) {
        builder_.when(eq(count, r), [&] { run({r, vectors}, {full * most + first, count}, part); });
      }
      if (variants_ == most - 1) return;
      builder_.when(gt(count, variants_), [&] { run(bounded, {full * most, count}, part); });
    });
  }

  GemmFormat format_;
  int variants_;
  int width_;      ///< Elements in a step of a panel.
  int per_panel_;  ///< Vectors.
  int widest_;     ///< Vectors in the largest tile.
  TileOperands in_;
  Dim a_stride_ = Dim::symbol("a_stride");
  Dim c_stride_ = Dim::symbol("c_stride");
  Dim rows_ = Dim::symbol("rows");
  Dim vectors_ = Dim::symbol("vectors");
  Dim depth_ = Dim::symbol("depth");
  Dim first_ = Dim::symbol("first");
  Dim end_ = Dim::symbol("end");
  Dim chunk_ = Dim::symbol("chunk", {1, shape::kMaxExtent});
  Dim adds_ = Dim::symbol("adds", {0, 1});
  Dim next_stride_ = Dim::symbol("next_stride");
  Dim next_pace_ = Dim::symbol("next_pace");
  Dim block_ = Dim::symbol("block", {1, shape::kMaxExtent});
  Shape wanted_strides_ = TileScalars().wanted_strides;
  Builder builder_;
  std::map<Tile, Helper> tiles_;
};

}  // namespace

void multiply(Builder& builder, const Options& options, const Matrix& a, const Panels& b,
              const Matrix& c, const GemmBlock& block, const Ahead& next) {
  GemmFormat format = b.format;
  format.is_indirect = a.step_offsets != nullptr;
  const int all = format.tile_rows - 1;
  const int variants = std::clamp(options.residue_variants.value_or(all), 0, all);
  const std::string name = "multiply_" + format.name();
  const Helper helper =
      options.helpers->get(name, [&] { return Dispatcher(format, variants).finish(name); });
  const Dim vectors = ceil_div(block.columns, format.lanes());
  std::vector<Pointer> buffers{a.start,  b.weights, c.start,       next.start,
                               b.scales, b.zeros,   a.row_offsets, {a.step_offsets}};
  std::erase_if(buffers, [](const Pointer& at) { return !at.buffer; });
  const int64_t per_word = format.group() > 1 ? size_of(DType::I32) / size_of(format.left) : 1;
  Shape scalars{a.stride / per_word,
                c.stride,
                block.rows,
                vectors,
                block.steps,
                block.section.begin,
                block.section.begin + block.section.count,
                block.chunk,
                block.adds,
                next.panel_stride,
                next.pace};
  if (format.scales) scalars.emplace_back(format.block_steps());
  std::vector<Matrix> wanted = c.wanted;
  std::erase_if(wanted, [&](const Matrix& one) { return one.start.buffer->type != format.sums; });
  wanted.resize(kWantedMatrices, {c.start, 0});
  for (const Matrix& one : wanted) {
    buffers.push_back(one.start);
    scalars.push_back(one.stride);
  }
  builder.call(helper, buffers, scalars);
}

SectionMultiplier by_panels(const Kernel& kernel, const Panels& panels, const Dim& size,
                            const Dim& first, const Depth& depth) {
  return [=, &kernel](const Matrix& a, const Dim& rows, const Span& columns, const Matrix& c,
                      const Span& section) {
    const GemmFormat& format = panels.format;
    const int width = format.width();
    const Dim panel_size = depth.steps * format.step_elements();
    const Dim skipped = columns.begin / width - first;
    Panels own = panels;
    own.weights.offset = own.weights.offset + skipped * panel_size;
    if (format.scales) {
      own.scales.offset = own.zeros.offset =
          skipped * ceil_div(depth.steps, format.block_steps()) * width;
    }
    const Dim end = own.weights.offset + ceil_div(columns.count, width) * panel_size;
    // What lies beyond the buffer may not be mapped, and then each prefetch walks the page tables.
    const Pointer next{own.weights.buffer, select(lt(end, size), end, 0)};
    const auto run = [&](const Ahead& ahead) {
      multiply(kernel.builder, kernel.options, a, own, c,
               {rows, columns.count, section, depth.steps, depth.chunk}, ahead);
    };
    // Panels that stay in the cache need no fetching, which leaves time for the next rows.
    const bool has_next_rows = !a.wanted.empty() && a.wanted[0].start.buffer->type == format.right;
    kernel.builder.when(
        has_next_rows ? both(ge(end, size),
                             le(size * size_of(format.right), kernel.options.target.l2_bytes / 2))
                      : Dim(0),
        [&] { run({a.wanted[0].start, 0, ceil_div(rows * a.wanted[0].stride, depth.chunk)}); },
        [&] { run({next, panel_size, format.step_elements()}); });
  };
}

Multiplier by_weights(const Kernel& kernel, const ir::Var& contraction, const Shape& batch) {
  const GemmFormat format(kernel.options.target, contraction);
  const auto memory = [&](std::optional<size_t> i) {
    return i ? kernel.elements.memory_of(operand(contraction, *i)) : nullptr;
  };
  const Shape& shape = operand(contraction, 1)->tensor().shape;
  const Panels panels{format,
                      {memory(1), ops::flatten(ops::joined(batch, {0, 0, 0}), shape)},
                      {memory(format.packing.position(ops::Packing::Extra::Scales))},
                      {memory(format.packing.position(ops::Packing::Extra::Zeros))}};
  const Depth depth(kernel, shape.end()[-2], format);
  return in_sections(kernel, depth, by_panels(kernel, panels, product(shape), 0, depth));
}

}  // namespace supple::schedule::cpu
