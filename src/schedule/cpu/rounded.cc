// A run is multiplied in integers, exactly. Its sum then loses the weights' zero point times the
// run's own sum, takes both scales, and is added to the result. The run's weights for one vector of
// columns stay in eight registers while all the rows pass them.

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

constexpr int kVectorsPerPanel = 2;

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
    const Expr peak =
        read(builder.declare("peak", binary(BinaryOp::Max, largest, real(kLeastPeak))));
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
        const Expr part =
            binary(BinaryOp::Shr, bitcast(value, DType::I32), word(i * 32 / per_word));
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
    const Dim runs = let_size(builder_, "runs", given_.depth / run_steps_);
    const Dim runs_in_block = let_size(builder_, "runs_in_block", given_.block / run_steps_);
    builder_.lanes(lanes_, [&](const Dim& lane) {
      builder_.loop("row", given_.is_first * given_.rows, [&](const Dim& row) {
        for (int v = 0; v < tile_.vectors; ++v)
          builder_.store(in_.c, row * given_.c_stride + v * lanes_ + lane, real(0));
      });
      builder_.loop("run", runs, [&](const Dim& run) {
        const Dim block = format_.packing.block == format_.run ? run : run / runs_in_block;
        const int together =
            std::min(tile_.vectors, (format_.tile_rows + tile_.rows - 1) / tile_.rows);
        for (int first = 0; first < tile_.vectors; first += together) {
          std::vector<Place> places;
          places.reserve(together);
          for (int v = 0; v < together; ++v) places.push_back({run, block, first + v, lane});
          add_run(places);
        }
      });
    });
    return tile_function(format_, tile_, in_, given_, builder_);
  }

 private:
  struct Place {
    Dim run, block;
    int vector;
    Dim lane;

    int panel() const { return vector / kVectorsPerPanel; }
    int half() const { return vector % kVectorsPerPanel; }
  };

  Expr in_register(const char* name, const Expr& value) {
    return read(builder_.declare(name, value, lanes_));
  }

  /// The weights that word number `i` of the run is multiplied by.
  Expr weights(const Place& at, int i) {
    const int in_step = 8 / format_.packing.format().bits;
    const Dim step =
        at.panel() * given_.panel_stride + (at.run * run_steps_ + i / in_step) * format_.width();
    if (at.half() == 0 && i % (in_step * prefetch_period(format_)) == 0)
      builder_.add({kernel::Prefetch{in_.next, step * min(given_.pace, 1)}});
    const Expr stored = load(in_.b, step + at.half() * lanes_ + at.lane);
    if (in_step == 1) return in_register("right", stored);
    const Expr nibbles = i % 2 == 0 ? stored : binary(BinaryOp::Shr, stored, word(4));
    return in_register("right", binary(BinaryOp::And, nibbles, word(0x0f0f0f0f)));
  }

  Expr parameter(const kernel::Buffer& buffer, const Place& at) {
    const Dim offset = at.panel() * given_.scale_stride +
                       (at.block * kVectorsPerPanel + at.half()) * lanes_ + at.lane;
    return in_register("parameter", cast(ops::load_element(buffer, offset), DType::F32));
  }

  /// The sums of all `places` and rows advance together, as each is one long chain.
  void add_run(const std::vector<Place>& places) {
    const int words = static_cast<int>(format_.run * size_of(format_.left) / size_of(DType::I32));
    const int vectors = static_cast<int>(places.size());
    std::vector<Expr> right(words * places.size());
    std::vector<Expr> scales(vectors);
    const auto fetch = [&](int i, int v) {
      Expr& known = i < words ? right[i * vectors + v] : scales[v];
      if (!known) known = i < words ? weights(places[v], i) : parameter(in_.scales, places[v]);
      return known;
    };
    const bool is_residue = tile_.rows < format_.tile_rows;
    for (int i = 0; i <= words && !is_residue; ++i) fetch(i, 0);

    builder_.loop("tile", is_residue ? 1 : ceil_div(given_.rows, tile_.rows), [&](const Dim& tile) {
      const auto left = [&](int r, int i) {
        const Dim row = tile * tile_.rows + r;
        return load(in_.a, (tile_.is_bounded ? min(row, given_.rows - 1) : row) * given_.a_stride +
                               format_.left_offset(places[0].run * run_steps_) + i);
      };
      std::vector<Expr> sums(tile_.rows * places.size(), word(0));
      for (int i = 0; i < words; ++i) {
        for (int n = 0; n < std::ssize(sums); ++n) {
          // The bytes of a dot product's second operand are signed, as the left operand's are.
          const Expr own = left(n / vectors, i);
          const Expr other = fetch(i, n % vectors);
          sums[n] = in_register("sum", part_ == DType::I16 ? dot(part_, own, other, sums[n])
                                                           : dot(part_, other, own, sums[n]));
        }
      }
      for (Expr& sum : sums) {
        if (part_ == DType::U4)
          sum = dot(DType::I16, sum, kernel::constant(DType::I16, 0x0101), word(0));
        sum = in_register("sum", cast(sum, DType::F32));
      }
      for (int n = 0; n < std::ssize(sums); ++n) {
        const int r = n / vectors;
        const Place& at = places[n % vectors];
        const Expr offset = bitcast(left(r, words + 1), DType::F32);
        const Expr centered =
            in_.zeros ? mul_add(parameter(in_.zeros, at), offset, sums[n]) : sums[n] + offset;
        const Expr scale = bitcast(left(r, words), DType::F32) * fetch(words, n % vectors);
        const Dim row = tile * tile_.rows + r;
        const Dim total = row * given_.c_stride + at.vector * lanes_ + at.lane;
        builder_.when(tile_.is_bounded ? lt(row, given_.rows) : Dim(1), [&] {
          builder_.store(in_.c, total, mul_add(centered, scale, load(in_.c, total)));
        });
      }
    });
  }

  const GemmFormat& format_;
  Tile tile_;
  int lanes_;
  DType part_;  ///< Of its dot products.
  int64_t run_steps_;
  TileOperands in_;
  TileScalars given_;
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
