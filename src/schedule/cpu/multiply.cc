// The micro-kernels of every contraction, and the dispatch among them.
//
// A micro-kernel keeps a tile of rows x panels results in registers. With T rows in the largest
// tile, m rows are T * k + r: the full tile runs k times and then the tile made for residue r, so
// no hot loop checks a bound. A few rows in all would leave the multiply-add units waiting on their
// own results, so they get tiles that are several panels wide instead.
//
// These are helpers: a whole model shares one copy, whatever its producers and epilogues are.

#include "schedule/cpu/multiply.h"

#include <algorithm>
#include <map>

#include "ops/indexing.h"

namespace supple::schedule::cpu {
namespace {

using Helper = std::shared_ptr<const kernel::Function>;
using kernel::Pointer;

constexpr int kUnroll = 4;
/// Independent sums that keep two multiply-add units with a latency of four busy.
constexpr int kSumsInFlight = 8;
constexpr int kVectorsPerPanel = 2;

struct Tile {
  int rows;
  int panels = 1;
  bool is_bounded = false;  ///< It checks each row against a bound, and so serves any residue.
};

/// The buffers of a micro-kernel and of the dispatch function.
struct Operands {
  explicit Operands(DType type)
      : a(kernel::make_buffer("a", compute_type(type))),
        b(kernel::make_buffer("b", type)),
        c(kernel::make_buffer("c", compute_type(type))),
        next(kernel::make_buffer("next", type)) {}

  std::vector<kernel::Buffer> all() const { return {a, b, c, next}; }

  kernel::Buffer a, b, c, next;
};

/// Runs `tile` `count` times: down the rows, or along the panels if it is several wide. A bounded
/// tile's `count` is its rows instead. Every other step it prefetches `pace` elements further into
/// `next`. Unless `is_first`, it adds to `c`.
Helper make_tile(const target::Target& target, DType type, const Tile& tile) {
  const int lanes = target.lanes(type);
  const int width = target.panel_width(type);
  const int vectors = tile.panels * kVectorsPerPanel;
  const Operands in(type);
  const Dim a_stride = Dim::symbol("a_stride");
  const Dim panel_stride = Dim::symbol("panel_stride");
  const Dim c_stride = Dim::symbol("c_stride");
  const Dim depth = Dim::symbol("depth");
  const Dim count = Dim::symbol("count");
  const Dim pace = Dim::symbol("pace");
  const Dim is_first = Dim::symbol("is_first", {0, 1});

  Builder builder;
  builder.loop("tile", tile.is_bounded ? ceil_div(count, tile.rows) : count, [&](const Dim& step) {
    const Dim first_row = tile.panels > 1 ? Dim(0) : step * tile.rows;
    const Dim first_panel = tile.panels > 1 ? step * tile.panels : Dim(0);
    const auto row = [&](int r) {
      return tile.is_bounded ? min(first_row + r, count - 1) : first_row + r;
    };
    builder.lanes(lanes, [&](const Dim& lane) {
      std::vector<kernel::Variable> sums;
      sums.reserve(static_cast<size_t>(tile.rows) * vectors);
      for (int i = 0; i < tile.rows * vectors; ++i) {
        sums.push_back(builder.declare("sum", kernel::constant(in.c->type, 0), lanes));
      }
      const auto accumulate = [&](const Dim& k) {
        std::vector<Expr> right;
        for (int v = 0; v < vectors; ++v) {
          const Dim panel = first_panel + v / kVectorsPerPanel;
          const Dim offset = panel * panel_stride + k * width + v % kVectorsPerPanel * lanes + lane;
          right.push_back(read(builder.declare("right", ops::load_element(in.b, offset), lanes)));
        }
        for (int r = 0; r < tile.rows; ++r) {
          const Expr left = read(builder.declare("left", load(in.a, row(r) * a_stride + k), lanes));
          for (int v = 0; v < vectors; ++v) {
            const kernel::Variable& sum = sums[r * vectors + v];
            builder.assign(sum, is_float(type) ? mul_add(left, right[v], read(sum))
                                               : left * right[v] + read(sum));
          }
        }
      };
      const Dim groups = depth / kUnroll;
      builder.loop("k", groups, [&](const Dim& group) {
        for (int u = 0; u < kUnroll; ++u) {
          if (tile.panels == 1 && u % 2 == 0) {
            builder.add({kernel::Prefetch{
                in.next, ((step * groups + group) * (kUnroll / 2) + u / 2) * pace}});
          }
          accumulate(group * kUnroll + u);
        }
      });
      builder.loop("k", depth % kUnroll, [&](const Dim& k) { accumulate(groups * kUnroll + k); });

      const auto store_all = [&](bool adds) {
        for (int r = 0; r < tile.rows; ++r) {
          builder.when(tile.is_bounded ? lt(first_row + r, count) : Dim(1), [&] {
            for (int v = 0; v < vectors; ++v) {
              const Dim offset =
                  (first_row + r) * c_stride + first_panel * width + v * lanes + lane;
              const Expr sum = read(sums[r * vectors + v]);
              builder.store(in.c, offset, adds ? load(in.c, offset) + sum : sum);
            }
          });
        }
      };
      builder.when(is_first, [&] { store_all(false); }, [&] { store_all(true); });
    });
  });
  return std::make_shared<kernel::Function>(
      kernel::Function{str("tile_", info(type).ir_name, "_", tile.rows, "x", tile.panels * width,
                           tile.is_bounded ? "_bounded" : ""),
                       in.all(),
                       {a_stride, panel_stride, c_stride, depth, count, pace, is_first},
                       builder.finish()});
}

class Dispatcher {
 public:
  Dispatcher(const target::Target& target, DType type, int variants)
      : target_(target),
        type_(type),
        variants_(variants),
        width_(target.panel_width(type)),
        in_(type) {}

  Helper finish(std::string name) {
    by_size(1);
    return std::make_shared<kernel::Function>(
        kernel::Function{std::move(name),
                         in_.all(),
                         {a_stride_, c_stride_, rows_, panels_, depth_},
                         builder_.finish()});
  }

 private:
  /// Part of the product: rows from `row` on, against the steps `chunk` of one panel.
  void run(const Tile& tile, const Dim& row, const Dim& panel, const Span& chunk, const Dim& count,
           const Pointer& next, const Dim& pace) {
    Helper& helper = tiles_[{tile.rows, tile.panels, tile.is_bounded}];
    if (!helper) helper = make_tile(target_, type_, tile);
    builder_.call(
        helper,
        {{in_.a, row * a_stride_ + chunk.begin},
         {in_.b, (panel * depth_ + chunk.begin) * width_},
         {in_.c, row * c_stride_ + panel * width_},
         next},
        {a_stride_, depth_ * width_, c_stride_, chunk.count, count, pace, eq(chunk.begin, 0)});
  }

  void by_size(int rows) {
    const int sums = rows * kVectorsPerPanel;
    if (sums >= kSumsInFlight || rows > variants_) return many_rows();
    const int panels = (kSumsInFlight + sums - 1) / sums;
    const auto few_rows = [&] {
      const Dim wide = panels_ / panels;
      run({rows, panels}, 0, 0, {0, depth_}, wide, {in_.b}, 0);
      builder_.loop("panel", panels_ % panels, [&](const Dim& panel) {
        run({rows}, 0, wide * panels + panel, {0, depth_}, 1, {in_.b}, 0);
      });
    };
    builder_.when(eq(rows_, rows), few_rows, [&] { by_size(rows + 1); });
  }

  /// The depth goes in chunks, so that a chunk of a panel stays in the first-level cache while all
  /// the rows pass it. Meanwhile the tiles, each doing its share, prefetch the chunk that is next.
  void many_rows() {
    const int64_t longest = target_.l1_bytes / 2 / (width_ * size_of(compute_type(type_)));
    const Dim chunks = let_size(builder_, "chunks", max(ceil_div(depth_, longest), 1), 1);
    const Dim length = let_size(builder_, "length", round_up(ceil_div(depth_, chunks), kUnroll));
    const Dim full = let_size(builder_, "full", rows_ / target_.tile_rows());
    const Dim pace = let_size(builder_, "pace", min(ceil_div(2 * width_, max(full, 1)), width_));
    builder_.loop("chunk", chunks, [&](const Dim& i) {
      const Span chunk{i * length,
                       let_size(builder_, "steps", clamp(depth_ - i * length, 0, length))};
      builder_.loop("panel", panels_, [&](const Dim& panel) {
        const Dim wraps = eq(panel + 1, panels_);
        const Dim ahead = select(wraps, chunk.begin + length, (panel + 1) * depth_ + chunk.begin);
        builder_.when(
            both(wraps, eq(i + 1, chunks)), [&] { all_rows(full, panel, chunk, {in_.next}, pace); },
            [&] { all_rows(full, panel, chunk, {in_.b, ahead * width_}, pace); });
      });
    });
  }

  void all_rows(const Dim& full, const Dim& panel, const Span& chunk, const Pointer& next,
                const Dim& pace) {
    const int most = target_.tile_rows();
    const Tile bounded{most, 1, true};
    if (variants_ == 0) return run(bounded, 0, panel, chunk, rows_, next, pace);
    run({most}, 0, panel, chunk, full, next, pace);
    const Dim residue = rows_ - full * most;
    const Dim own_pace = select(eq(full, 0), pace, 0);
    for (int r = 1; r <= variants_; ++r) {
      builder_.when(eq(residue, r),
                    [&] { run({r}, full * most, panel, chunk, 1, next, own_pace); });
    }
    if (variants_ == most - 1) return;
    builder_.when(gt(residue, variants_),
                  [&] { run(bounded, full * most, panel, chunk, residue, next, own_pace); });
  }

  const target::Target& target_;
  DType type_;
  int variants_;
  int width_;
  Operands in_;
  Dim a_stride_ = Dim::symbol("a_stride");
  Dim c_stride_ = Dim::symbol("c_stride");
  Dim rows_ = Dim::symbol("rows");
  Dim panels_ = Dim::symbol("panels");
  Dim depth_ = Dim::symbol("depth");
  Builder builder_;
  std::map<std::tuple<int, int, bool>, Helper> tiles_;
};

}  // namespace

void multiply(Builder& builder, const Options& options, const Matrix& a, const Pointer& b,
              const Matrix& c, const Block& block, const Pointer& next) {
  const target::Target& target = options.target;
  const DType type = b.buffer->type;
  const int all = target.tile_rows() - 1;
  const int variants = std::clamp(options.residue_variants.value_or(all), 0, all);
  const std::string name = str("multiply_", info(type).ir_name);
  const Helper helper =
      options.helpers->get(name, [&] { return Dispatcher(target, type, variants).finish(name); });
  builder.call(helper, {a.start, b, c.start, next},
               {a.stride, c.stride, block.rows, block.panels, block.depth});
}

}  // namespace supple::schedule::cpu
