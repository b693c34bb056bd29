// 3x3 convolution by Winograd's F(4x4, 3x3), which ops/winograd.h defines.
//
// A task takes a block of tiles. It transforms their input patches into 36 matrices [tile,
// channel], multiplies each by its own matrix of weights, and transforms the results back, a group
// of panels at a time. A dilated convolution is a plain one on each of the image's interleaved
// grids.
//
// A tile that the `Guard` does not find safe is computed by the direct algorithm instead.

#include "ops/winograd.h"

#include "ops/windows.h"
#include "schedule/cpu/contraction.h"
#include "schedule/cpu/cpu.h"
#include "schedule/cpu/rows.h"
#include "schedule/cpu/winograd_tile.h"

namespace supple::schedule::cpu {
namespace {

using namespace ops::winograd;
using namespace cpu::winograd;
using kernel::Pointer;

/// [images, tiles down, tiles across].
Shape tiles_of(const ir::Var& conv) {
  const std::vector<int64_t> dilations = attributes(conv).integers("dilations");
  Shape tiles = ops::leading(conv->tensor().shape);
  for (size_t axis = 0; axis < dilations.size(); ++axis) {
    tiles[axis + 1] = ceil_div(tiles[axis + 1], kTile * dilations[axis]) * dilations[axis];
  }
  return tiles;
}

class Winograd {
 public:
  Winograd(const Kernel& kernel, const ir::Var& conv)
      : kernel_(kernel),
        builder_(kernel.builder),
        conv_(conv),
        input_(operand(conv, 0)->tensor().shape),
        output_(conv->tensor().shape),
        window_(ops::window_of(attributes(conv))),
        tiles_(tiles_of(conv)),
        channels_(attributes(conv).dims("weights")[2]),
        lanes_(kernel.options.target.lanes(DType::F32)),
        width_(kernel.options.target.panel_width(DType::F32)) {}

  void write() const {
    const int tile_rows = kernel_.options.target.tile_rows();
    const Dim panels = operand(conv_, 2)->tensor().shape[1];
    const Dim tiles = product(tiles_);
    // Larger weights come from further away, so each must serve more tiles.
    const int64_t usual = prove(le(channels_ * panels * width_, 64 * 128)) ? 24 : 48;
    const Dim most =
        let_size(builder_, "most", round_up(kernel_.tuned(Knob::BlockTiles, usual), tile_rows), 1);

    const Dim threads = thread_count(builder_);
    const Dim tasks = task_count(builder_, threads, tiles * kPoints * channels_ * panels);
    const Dim has_tiles = either(ge(tiles, threads * most * 2 / 3), lt(panels, threads));
    const Dim by_tiles =
        clamp(round_up(ceil_div(tiles, most), threads), 1, min(tasks, ceil_div(tiles, tile_rows)));
    const Dim tile_parts = let_size(builder_, "tile_parts", select(has_tiles, by_tiles, 1), 1);
    const Dim panel_parts =
        let_size(builder_, "panel_parts", select(has_tiles, 1, min(tasks, threads)), 1);

    builder_.parallel(tile_parts * panel_parts, [&](const Dim& task) {
      const Span own_tiles = share(builder_, tiles, tile_parts, task % tile_parts, tile_rows);
      const Span own_panels = share(builder_, panels, panel_parts, task / tile_parts);
      const Dim row_stride = round_up(channels_, lanes_);
      const Dim input_stride = padded_stride(most * row_stride);
      const Dim result_stride = padded_stride(most * kGroupColumns);
      const kernel::Buffer inputs = builder_.scratch("inputs", DType::F32, kPoints * input_stride);
      const kernel::Buffer results =
          builder_.scratch("results", DType::F32, kPoints * result_stride);
      const kernel::Buffer is_safe = builder_.scratch("is_safe", DType::Bool, most);
      const kernel::Buffer pixels =
          builder_.scratch("pixels", DType::F32, kGroupColumns * kTile * kTile);
      const Depth depth(kernel_, channels_, DType::F32);
      const auto weights_at = [&](const Dim& point, const Dim& panel) {
        return Pointer{memory(2), (point * panels + panel) * channels_ * width_};
      };

      for_each_block(builder_, own_tiles, most, tile_rows, [&](const Span& block) {
        for_each_position(builder_, tiles_, block, [&](const Shape& tile, const Dim& before) {
          transform_patch(kernel_, patch_of(tile), {{inputs, before * row_stride}, input_stride},
                          {memory(3), outputs_of(tile), {is_safe, before}});
        });
        for_each_block(builder_, own_panels, kGroupColumns / width_, 1, [&](const Span& group) {
          const Span columns = columns_of(builder_, group, width_, output_.back());
          builder_.loop("point", kPoints, [&](const Dim& point) {
            // After the last point comes the first of the next group.
            const Dim wraps = eq(point, kPoints - 1);
            multiply(kernel_, {{inputs, point * input_stride}, row_stride},
                     {weights_at(point, group.begin)},
                     {{results, point * result_stride}, kGroupColumns}, depth,
                     {block.count, columns.count, {0, channels_}},
                     weights_at(select(wraps, 0, point + 1), group.begin + wraps * group.count));
          });
          for_each_position(builder_, tiles_, block, [&](const Shape& tile, const Dim& before) {
            const Matrix points{{results, before * kGroupColumns}, result_stride};
            builder_.when(
                load(is_safe, before),
                [&] { transform_results(kernel_, points, columns.count, pixels); },
                [&] { convolve_directly(tile, columns, pixels); });
            write_tile(tile, pixels, columns);
          });
        });
      });
    });
  }

 private:
  kernel::Buffer memory(size_t i) const { return kernel_.elements.memory_of(operand(conv_, i)); }

  /// The position of a tile's first output along a spatial axis.
  Dim corner(const Shape& tile, size_t axis) const {
    const int64_t dilation = window_.dilations[axis];
    return tile[axis + 1] / dilation * kTile * dilation + tile[axis + 1] % dilation;
  }

  /// How many rows and columns of a tile lie inside the result.
  Shape outputs_of(const Shape& tile) const {
    Shape real;
    for (size_t axis = 0; axis < 2; ++axis) {
      const Dim left = ceil_div(output_[axis + 1] - corner(tile, axis), window_.dilations[axis]);
      real.push_back(let_size(builder_, "real", clamp(left, 0, kTile)));
    }
    return real;
  }

  Patch patch_of(const Shape& tile) const {
    const Dim y = corner(tile, 0) - window_.before[0];
    const Dim x = corner(tile, 1) - window_.before[1];
    const int64_t down = window_.dilations[0];
    const int64_t across = window_.dilations[1];
    return {.corner = {memory(0), ops::flatten({tile[0], y, x, 0}, input_)},
            .y_stride = down * input_[2] * input_[3],
            .x_stride = across * input_[3],
            .top = ceil_div(-y, down),
            .bottom = ceil_div(input_[1] - y, down),
            .left = ceil_div(-x, across),
            .right = ceil_div(input_[2] - x, across),
            .channels = channels_};
  }

  void convolve_directly(const Shape& tile, const Span& columns,
                         const kernel::Buffer& pixels) const {
    const Depth depth(kernel_, channels_ * kTaps * kTaps, DType::F32);
    const Dim stride = padded_stride(depth.steps);
    const Matrix windows{{builder_.scratch("windows", DType::F32, stride * kTile * kTile)}, stride};
    copy_windows(kernel_, patch_of(tile), windows);
    const Dim size = product(operand(conv_, 1)->tensor().shape);
    in_sections(kernel_, depth, by_panels(kernel_, {{memory(1)}}, size, 0, depth))(
        windows, kTile * kTile, columns, {{pixels}, kGroupColumns});
  }

  void write_tile(const Shape& tile, const kernel::Buffer& pixels, const Span& columns) const {
    builder_.loops(outputs_of(tile), [&](const Shape& at) {
      const Shape pixel{tile[0], corner(tile, 0) + at[0] * window_.dilations[0],
                        corner(tile, 1) + at[1] * window_.dilations[1]};
      const Shape row =
          ops::reshape_index(pixel, ops::leading(output_), ops::leading(kernel_.shape()));
      const Elements elements = kernel_.elements.with(conv_, [&](const Shape& index) {
        return load(pixels, (at[0] * kTile + at[1]) * kGroupColumns + index.back() - columns.begin);
      });
      write_row(kernel_, elements, kernel_.value, row, columns,
                [&](const Dim& column, const Expr& element) {
                  kernel_.store(ops::joined(row, {column}), element);
                });
    });
  }

  const Kernel& kernel_;
  Builder& builder_;
  ir::Var conv_;
  Shape input_, output_;
  ops::Window window_;
  Shape tiles_;
  Dim channels_;
  int lanes_, width_;
};

}  // namespace

Dim prefers_winograd(const Kernel& kernel, const ir::Var& anchor) {
  if (!ops::as_op(anchor, "conv_packed") || anchor->as<ir::Apply>()->operands.size() == 2) return 0;
  // Both ways must fetch their weights, which takes as long as this many rows of arithmetic.
  constexpr int64_t kRowsPerFetch = 12;
  constexpr int64_t kTransformCost = 6;
  const Dim direct =
      max(product(ops::leading(anchor->tensor().shape)), kRowsPerFetch) * kTaps * kTaps;
  const Dim own = max(product(tiles_of(anchor)), kRowsPerFetch) * (kPoints + kTransformCost);
  return kernel.tuned(Knob::Winograd, lt(own, direct));
}

void write_winograd(const Kernel& kernel, const ir::Var& anchor) {
  Winograd(kernel, anchor).write();
}

}  // namespace supple::schedule::cpu
