// A run is multiplied in integers, exactly. Its sum then loses the weights' zero point times the
// run's own sum, takes both scales, and is added to a float32 total.

#include "schedule/cpu/rounded.h"

#include "schedule/cpu/loops.h"

namespace supple::schedule::cpu {
namespace {

using kernel::BinaryOp;

constexpr double kLargest = 127;
/// A float32 that this is added to is rounded to a whole number, which is then in its low bits.
constexpr double kRounder = 0x1.8p23;
/// The reciprocal of a smaller peak could overflow.
constexpr double kLeastPeak = 0x1p-120;

Expr word(int64_t value) { return kernel::constant(DType::I32, value); }
Expr real(double value) { return kernel::constant(DType::F32, value); }

Helpers::Helper make_rounder(const GemmFormat& format, std::string name) {
  const kernel::Buffer in = kernel::make_buffer("floats", DType::F32);
  const kernel::Buffer out = kernel::make_buffer("row", format.left);
  const Dim runs = Dim::symbol("runs");
  const int run = static_cast<int>(format.run);
  const int per_word = static_cast<int>(size_of(DType::I32) / size_of(format.left));
  Builder builder;
  builder.loop("run", runs, [&](const Dim& number) {
    const Dim start = number * (run + 2 * per_word);
    // As integers, magnitudes keep their order, and NaN is the largest.
    const kernel::Variable sizes = builder.declare("sizes", word(0), run);
    builder.lanes(run, [&](const Dim& lane) {
      const Expr bits = bitcast(load(in, number * run + lane), DType::I32);
      builder.assign(sizes, binary(BinaryOp::And, bits, word(INT32_MAX)));
    });
    const Expr largest = bitcast(across_lanes(BinaryOp::Max, sizes), DType::F32);
    const Expr peak = read(builder.declare("peak", binary(BinaryOp::Max, largest, real(kLeastPeak))));
    const Expr factor = read(builder.declare("factor", real(kLargest) / peak));
    const kernel::Variable wholes = builder.declare("wholes", real(0), run);
    builder.lanes(run, [&](const Dim& lane) {
      builder.assign(wholes, mul_add(load(in, number * run + lane), factor, real(kRounder)));
      builder.store(out, start + lane, cast(bitcast(read(wholes), DType::I32), format.left));
      builder.assign(wholes, read(wholes) - kRounder);
    });
    const Expr sum = read(builder.declare("sum", across_lanes(BinaryOp::Add, wholes)));
    const auto store_word = [&](int place, const Expr& value) {
      for (int i = 0; i < per_word; ++i) {
        const Expr part = binary(BinaryOp::Shr, bitcast(value, DType::I32), word(i * 32 / per_word));
        builder.store(out, start + run + place * per_word + i, cast(part, format.left));
      }
    };
    store_word(0, peak * (1 / kLargest));
    // Weights without zero points all have the same one, which the sum then includes.
    store_word(1, sum * (format.zeros ? -1 : -format.packing.format().middle()));
  });
  return std::make_shared<kernel::Function>(
      kernel::Function{std::move(name), {in, out}, {runs}, builder.finish()});
}

class RoundedTileWriter {
 public:
  RoundedTileWriter(const GemmFormat& format, const Tile& tile)
      : format_(format),
        tile_(tile),
        lanes_(format.lanes()),
        part_(format.packing.kernel->left.value_or(format.left)),
        run_steps_(format.run / format.group()),
        in_(format) {}

  Helpers::Helper finish() {
    const bool is_residue = tile_.rows < format_.tile_rows;
    const Dim runs = let_size(builder_, "runs", depth_ / run_steps_);
    const Dim runs_in_block = let_size(builder_, "runs_in_block", block_ / run_steps_);
    builder_.loop("tile", is_residue ? 1 : ceil_div(rows_, tile_.rows), [&](const Dim& tile) {
      builder_.lanes(lanes_, [&](const Dim& lane) {
        Sums totals;
        for (int i = 0; i < tile_.rows * tile_.vectors; ++i)
          totals.push_back(builder_.declare("total", real(0), lanes_));
        builder_.loop("run", runs, [&](const Dim& run) {
          const bool is_block = format_.packing.block == format_.run;
          const Place at{tile, run, is_block ? run : run / runs_in_block, lane};
          for (int first = 0; first < tile_.vectors; first += kVectorsPerPanel)
            add_run(at, first, totals);
        });
        builder_.when(
            is_first_, [&] { store(tile, lane, totals, false); },
            [&] { store(tile, lane, totals, true); });
      });
    });
    return std::make_shared<kernel::Function>(kernel::Function{
        str("tile_", format_.name(), "_", tile_.rows, "x", tile_.vectors * lanes_,
            tile_.is_bounded ? "_bounded" : ""),
        in_.all(),
        {a_stride_, panel_stride_, c_stride_, depth_, rows_, pace_, is_first_, block_, scale_stride_},
        builder_.finish()});
  }

 private:
  struct Place {
    Dim tile, run, block, lane;
  };
  using Sums = std::vector<kernel::Variable>;

  Expr in_register(const char* name, const Expr& value) {
    return read(builder_.declare(name, value, lanes_));
  }

  /// Word number `i` of the run in row `r` of the tile.
  Expr left(const Place& at, int r, int64_t i) const {
    const Dim row = at.tile * tile_.rows + r;
    const Dim real = tile_.is_bounded ? min(row, rows_ - 1) : row;
    return load(in_.a, real * a_stride_ + format_.left_offset(at.run * run_steps_) + i);
  }

  /// The weights of one vector that word number `i` of a run is multiplied by.
  Expr weights(const Place& at, int vector, int64_t i) const {
    const int64_t words = format_.group() == 8 ? 2 : 1;  // Of the left operand, for each step.
    const Dim step = at.run * run_steps_ + i / words;
    const Expr stored = load(in_.b, vector / kVectorsPerPanel * panel_stride_ + step * format_.width() +
                                        vector % kVectorsPerPanel * lanes_ + at.lane);
    if (words == 1) return stored;
    return binary(BinaryOp::And, binary(BinaryOp::Shr, stored, word(4 * (i % 2))), word(0x0f0f0f0f));
  }

  Expr parameter(const kernel::Buffer& buffer, const Place& at, int vector) {
    const Dim offset = vector / kVectorsPerPanel * scale_stride_ +
                       (at.block * kVectorsPerPanel + vector % kVectorsPerPanel) * lanes_ + at.lane;
    return in_register("parameter", cast(ops::load_element(buffer, offset), DType::F32));
  }

  /// For the panel whose first vector is `first`.
  void add_run(const Place& at, int first, const Sums& totals) {
    const int vectors = std::min(kVectorsPerPanel, tile_.vectors - first);
    const int64_t words = format_.run * size_of(format_.left) / size_of(DType::I32);
    for (int64_t k = 0; k < run_steps_; k += prefetch_period(format_)) {
      const Dim step = at.tile * depth_ + at.run * run_steps_ + k;
      builder_.add({kernel::Prefetch{in_.next, first / kVectorsPerPanel * panel_stride_ + step * pace_}});
    }
    Sums sums;
    for (int i = 0; i < tile_.rows * vectors; ++i)
      sums.push_back(builder_.declare("sum", word(0), lanes_));
    for (int64_t i = 0; i < words; ++i) {
      std::vector<Expr> right(vectors);
      for (int v = 0; v < vectors; ++v) right[v] = in_register("right", weights(at, first + v, i));
      for (int r = 0; r < tile_.rows; ++r) {
        const Expr own = in_register("left", left(at, r, i));
        for (int v = 0; v < vectors; ++v) {
          // The bytes of a dot product's second operand are signed, as the left operand's are.
          const kernel::Variable& sum = sums[r * vectors + v];
          builder_.assign(sum, part_ == DType::I16 ? dot(part_, own, right[v], read(sum))
                                                   : dot(part_, right[v], own, read(sum)));
        }
      }
    }

    for (int v = 0; v < vectors; ++v) {
      const Expr scale = parameter(in_.scales, at, first + v);
      const Expr zero = in_.zeros ? parameter(in_.zeros, at, first + v) : Expr();
      for (int r = 0; r < tile_.rows; ++r) {
        Expr sum = read(sums[r * vectors + v]);
        if (part_ == DType::U4) sum = dot(DType::I16, sum, kernel::constant(DType::I16, 0x0101), word(0));
        sum = cast(sum, DType::F32);
        const Expr offset = bitcast(left(at, r, words + 1), DType::F32);
        const kernel::Variable& total = totals[r * tile_.vectors + first + v];
        builder_.assign(total, mul_add(zero ? mul_add(zero, offset, sum) : sum + offset,
                                       bitcast(left(at, r, words), DType::F32) * scale, read(total)));
      }
    }
  }

  void store(const Dim& tile, const Dim& lane, const Sums& totals, bool adds) {
    for (int r = 0; r < tile_.rows; ++r) {
      const Dim row = tile * tile_.rows + r;
      builder_.when(tile_.is_bounded ? lt(row, rows_) : Dim(1), [&] {
        for (int v = 0; v < tile_.vectors; ++v) {
          const Dim offset = row * c_stride_ + v * lanes_ + lane;
          const Expr total = read(totals[r * tile_.vectors + v]);
          builder_.store(in_.c, offset, adds ? load(in_.c, offset) + total : total);
        }
      });
    }
  }

  const GemmFormat& format_;
  Tile tile_;
  int lanes_;
  DType part_;  ///< Of its dot products.
  int64_t run_steps_;
  TileOperands in_;
  Dim a_stride_ = Dim::symbol("a_stride");
  Dim panel_stride_ = Dim::symbol("panel_stride");
  Dim c_stride_ = Dim::symbol("c_stride");
  Dim depth_ = Dim::symbol("depth");
  Dim rows_ = Dim::symbol("rows");
  Dim pace_ = Dim::symbol("pace");
  Dim is_first_ = Dim::symbol("is_first", {0, 1});
  Dim block_ = Dim::symbol("block", {1, shape::kMaxExtent});
  Dim scale_stride_ = Dim::symbol("scale_stride");
  Builder builder_;
};

}  // namespace

void round_row(const Kernel& kernel, const GemmFormat& format, const kernel::Pointer& floats,
               const kernel::Pointer& row, const Dim& length) {
  const std::string name = "round_" + format.name();
  kernel.builder.call(kernel.options.helpers->get(name, [&] { return make_rounder(format, name); }),
                      {floats, row}, {length / format.run});
}

Helpers::Helper make_rounded_tile(const GemmFormat& format, const Tile& tile) {
  return RoundedTileWriter(format, tile).finish();
}

}  // namespace supple::schedule::cpu
