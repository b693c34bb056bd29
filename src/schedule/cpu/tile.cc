// The micro-kernel of every contraction.
//
// Narrow weights are widened in registers, once for all the rows of a tile. Where they have a scale
// for each block of the depth, the sums of a block are scaled as they leave the registers.

#include "schedule/cpu/tile.h"

#include "schedule/cpu/loops.h"

namespace supple::schedule::cpu {
namespace {

/// A step with this many sums gains nothing from unrolling, and LLVM would start its loads so early
/// that they spill.
constexpr int kLongStep = 16;

class TileWriter {
 public:
  TileWriter(const GemmFormat& format, const Tile& tile)
      : format_(format),
        tile_(tile),
        lanes_(format.lanes()),
        per_panel_(format.panel_vectors()),
        in_(format) {}

  Helpers::Helper finish() {
    const bool is_residue = tile_.rows < format_.tile_rows;
    builder_.loop(
        "tile", is_residue ? 1 : ceil_div(given_.rows, tile_.rows), [&](const Dim& number) {
          if (!is_residue) fetch_wanted(number);
          builder_.loop("block", in_.scales ? ceil_div(given_.depth, given_.block) : 1,
                        [&](const Dim& block) {
                          const Dim first = block * given_.block;
                          const Dim count = in_.scales
                                                ? let_size(builder_, "steps",
                                                           min(given_.depth - first, given_.block))
                                                : given_.depth;
                          builder_.lanes(lanes_, [&](const Dim& lane) {
                            const Place at{number, block, lane};
                            store(at, accumulate(at, {first, count}));
                          });
                        });
        });
    return tile_function(format_, tile_, in_, given_, builder_);
  }

 private:
  struct Place {
    Dim tile, block, lane;
  };
  using Sums = std::vector<kernel::Variable>;

  Expr in_register(const char* name, const Expr& value) {
    return read(builder_.declare(name, value, lanes_));
  }

  void fetch_wanted(const Dim& tile) {
    for (int i = 0; i < kWantedMatrices; ++i) {
      const Dim& stride = given_.wanted_strides[i];
      builder_.when(gt(stride, 0), [&] {
        for (int r = 0; r < tile_.rows; ++r) {
          for (int64_t column = 0; column < int64_t{tile_.vectors} * lanes_;
               column += kCacheLine / size_of(format_.sums))
            builder_.add(
                {kernel::Prefetch{in_.wanted[i], (tile * tile_.rows + r) * stride + column}});
        }
      });
    }
  }

  /// The scales or the zero points of a vector of columns.
  Expr parameter(const kernel::Buffer& buffer, const Place& at, int vector) {
    const Dim offset = vector / per_panel_ * given_.scale_stride +
                       (at.block * per_panel_ + vector % per_panel_) * lanes_ + at.lane;
    return in_register("parameter", cast(ops::load_element(buffer, offset), format_.sums));
  }

  Expr weights(const Place& at, const Dim& k, int vector) const {
    const Dim step = vector / per_panel_ * given_.panel_stride + k * format_.step_elements();
    const auto element = [&](const Dim&, const Dim& i) {
      return ops::load_element(in_.b, step + i);
    };
    const Dim column = vector % per_panel_ * lanes_ + at.lane;
    if (format_.group() > 1) return element(k, column);  // A dot product takes whole words.
    const Expr weight = cast(format_.packing.weight(element, 0, column), format_.sums);
    const int middle = in_.scales && !in_.zeros ? format_.packing.format().middle() : 0;
    return middle == 0 ? weight : weight - middle;
  }

  /// Where each row of the tile starts in the left operand.
  Shape row_starts(const Place& at) {
    Shape starts;
    for (int r = 0; r < tile_.rows; ++r) {
      const Dim row = at.tile * tile_.rows + r;
      const Dim real = tile_.is_bounded ? min(row, given_.rows - 1) : row;
      starts.push_back(format_.is_indirect ? looked_up(in_.row_offsets, real)
                                           : real * given_.a_stride);
    }
    return starts;
  }

  Dim looked_up(const kernel::Buffer& table, const Dim& i) {
    return builder_.let("offset", load(table, i), {0, shape::kMaxExtent});
  }

  void step(const Place& at, const Shape& starts, const Dim& k, const Sums& sums,
            const std::vector<Expr>& zeros) {
    const Dim offset = format_.is_indirect ? looked_up(in_.step_offsets, k) : k;
    std::vector<Expr> left(tile_.rows);
    std::vector<Expr> right(tile_.vectors);
    // The shorter side stays in registers while the longer one passes it.
    const bool by_rows = tile_.rows >= tile_.vectors;
    for (int i = 0; i < std::ssize(sums); ++i) {
      const int r = by_rows ? i / tile_.vectors : i % tile_.rows;
      const int v = by_rows ? i % tile_.vectors : i / tile_.rows;
      if (!right[v]) {
        const Expr given = weights(at, k, v);
        right[v] = in_register("right", in_.zeros ? given - zeros[v] : given);
      }
      if (!left[r]) left[r] = in_register("left", load(in_.a, starts[r] + offset));
      const kernel::Variable& sum = sums[r * tile_.vectors + v];
      builder_.assign(sum, format_.group() > 1 ? dot(format_.left, left[r], right[v], read(sum),
                                                     format_.packing.format().bits < 8)
                                               : mul_add(left[r], right[v], read(sum)));
    }
  }

  Sums accumulate(const Place& at, const Span& steps) {
    Sums sums;
    for (int i = 0; i < tile_.rows * tile_.vectors; ++i) {
      sums.push_back(builder_.declare("sum", kernel::constant(format_.sums, 0), lanes_));
    }
    std::vector<Expr> zeros;
    for (int v = 0; in_.zeros && v < tile_.vectors; ++v)
      zeros.push_back(parameter(in_.zeros, at, v));

    const Shape starts = row_starts(at);
    const int period = prefetch_period(format_);
    const bool prefetches = in_.scales || tile_.vectors <= format_.tile_panels * per_panel_;
    const int unroll = std::ssize(sums) >= kLongStep ? 1 : kTileUnroll;
    const Dim groups = steps.count / unroll;
    builder_.loop("k", groups, [&](const Dim& group) {
      for (int u = 0; u < unroll; ++u) {
        const Dim k = steps.begin + group * unroll + u;
        for (int v = 0; prefetches && u % period == 0 && v < tile_.vectors; v += per_panel_) {
          builder_.add(
              {kernel::Prefetch{in_.next, v / per_panel_ * given_.next_stride +
                                              (at.tile * given_.depth + k) * given_.pace}});
        }
        step(at, starts, k, sums, zeros);
      }
    });
    builder_.loop("k", steps.count % unroll, [&](const Dim& k) {
      step(at, starts, steps.begin + groups * unroll + k, sums, zeros);
    });
    return sums;
  }

  void store(const Place& at, const Sums& sums) {
    std::vector<Expr> scales;
    for (int v = 0; in_.scales && v < tile_.vectors; ++v) {
      scales.push_back(parameter(in_.scales, at, v));
    }
    const auto store_all = [&](bool adds) {
      for (int r = 0; r < tile_.rows; ++r) {
        const Dim row = at.tile * tile_.rows + r;
        builder_.when(tile_.is_bounded ? lt(row, given_.rows) : Dim(1), [&] {
          for (int v = 0; v < tile_.vectors; ++v) {
            const Dim offset = row * given_.c_stride + v * lanes_ + at.lane;
            const Expr sum = read(sums[r * tile_.vectors + v]);
            const Expr old = load(in_.c, offset);
            builder_.store(in_.c, offset,
                           in_.scales ? (adds ? mul_add(sum, scales[v], old) : sum * scales[v])
                                      : (adds ? old + sum : sum));
          }
        });
      }
    };
    builder_.when(
        both(given_.is_first, eq(at.block, 0)), [&] { store_all(false); },
        [&] { store_all(true); });
  }

  const GemmFormat& format_;
  Tile tile_;
  int lanes_;
  int per_panel_;  ///< Vectors.
  TileOperands in_;
  TileScalars given_;
  Builder builder_;
};

}  // namespace

TileOperands::TileOperands(const GemmFormat& format)
    : a(kernel::make_buffer("a", format.group() > 1 ? DType::I32 : format.sums)),
      b(kernel::make_buffer("b", format.right)),
      c(kernel::make_buffer("c", format.sums)),
      next(kernel::make_buffer("next", format.right)),
      scales(format.scales ? kernel::make_buffer("scales", *format.scales) : nullptr),
      zeros(format.zeros ? kernel::make_buffer("zeros", *format.zeros) : nullptr),
      row_offsets(format.is_indirect ? kernel::make_buffer("row_offsets", DType::I64) : nullptr),
      step_offsets(format.is_indirect ? kernel::make_buffer("step_offsets", DType::I64) : nullptr) {
  for (int i = 0; i < kWantedMatrices; ++i)
    wanted.push_back(kernel::make_buffer(str("wanted", i), format.sums));
}

std::vector<kernel::Buffer> TileOperands::all() const {
  std::vector<kernel::Buffer> buffers{a, b, c, next, scales, zeros, row_offsets, step_offsets};
  std::erase(buffers, nullptr);
  return ops::joined(buffers, wanted);
}

Shape TileScalars::all(const GemmFormat& format) const {
  Shape scalars{a_stride, panel_stride, c_stride, depth, rows, pace, next_stride, is_first};
  if (format.scales) scalars.insert(scalars.end(), {block, scale_stride});
  return ops::joined(scalars, wanted_strides);
}

Helpers::Helper tile_function(const GemmFormat& format, const Tile& tile,
                              const TileOperands& buffers, const TileScalars& scalars,
                              Builder& body) {
  return std::make_shared<kernel::Function>(
      kernel::Function{str("tile_", format.name(), "_", tile.rows, "x",
                           tile.vectors * format.lanes(), tile.is_bounded ? "_bounded" : ""),
                       buffers.all(), scalars.all(format), body.finish()});
}

int prefetch_period(const GemmFormat& format) {
  const int64_t bytes = format.scales ? 64 : 128;
  return std::clamp<int>(bytes / (format.step_elements() * size_of(format.right)), 1, kTileUnroll);
}

Helpers::Helper make_tile(const GemmFormat& format, const Tile& tile) {
  return TileWriter(format, tile).finish();
}

}  // namespace supple::schedule::cpu
