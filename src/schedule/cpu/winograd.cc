// 3x3 convolution by Winograd's F(4x4, 3x3), which ops/winograd.h defines.
//
// A task takes a block of tiles. It transforms their input patches into 36 matrices [tile,
// channel], multiplies each by its own matrix of weights, and transforms the results back, a group
// of panels at a time. A dilated convolution is a plain one on each of the image's interleaved
// grids.
//
// A tile that the `Guard` does not find safe is computed by im2col instead.

#include "ops/winograd.h"

#include "ops/windows.h"
#include "schedule/cpu/gemm.h"
#include "schedule/cpu/rows.h"
#include "schedule/cpu/winograd_tile.h"

namespace supple::schedule::cpu {
namespace {

using namespace ops::winograd;
using namespace cpu::winograd;
using kernel::Pointer;
using Extra = ops::Packing::Extra;

/// [images, tiles down, tiles across].
Shape tiles_of(const ir::Var& conv) {
  const std::vector<int64_t> dilations = ops::convolution_of(conv).window.dilations;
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
        window_(ops::convolution_of(conv).window),
        tiles_(tiles_of(conv)),
        channels_(ops::convolution_of(conv).weights[2]),
        format_(kernel.options.target, conv),
        panels_(operand(conv, 1)->tensor().shape[1]) {
    format_.right = DType::F32;  // Even if the plain weights are narrow.
    // Larger weights come from further away, so each must serve more tiles.
    const int64_t usual = prove(le(channels_ * panels_ * format_.width(), 64 * 128)) ? 24 : 48;
    block_tiles_ = let_size(builder_, "most",
                            round_up(kernel_.tuned(Knob::BlockTiles, usual), format_.tile_rows), 1);
  }

  void share_among_threads(const Schedule::Task& run) const {
    const int tile_rows = format_.tile_rows;
    const Dim tiles = product(tiles_);
    const Dim threads = thread_count(builder_);
    const Dim tasks = task_count(builder_, threads, tiles * kPoints * channels_ * panels_);
    const Dim has_tiles = either(ge(tiles, threads * block_tiles_ * 2 / 3), lt(panels_, threads));
    const Dim by_tiles = clamp(round_up(ceil_div(tiles, block_tiles_), threads), 1,
                               min(tasks, ceil_div(tiles, tile_rows)));
    const Dim tile_parts = let_size(builder_, "tile_parts", select(has_tiles, by_tiles, 1), 1);
    const Dim panel_parts =
        let_size(builder_, "panel_parts", select(has_tiles, 1, min(tasks, threads)), 1);

    builder_.parallel(tile_parts * panel_parts, [&](const Dim& task) {
      const Span own_tiles = share(builder_, tiles, tile_parts, task % tile_parts, tile_rows);
      const Span own_panels = share(builder_, panels_, panel_parts, task / tile_parts);
      run({own_tiles, own_panels});
    });
  }

  void compute(const Share& own, const Sink& sink) const {
    const int width = format_.width();
    const Dim row_stride = round_up(channels_, kernel_.options.target.lanes(DType::F32));
    const Dim input_stride = padded_stride(block_tiles_ * row_stride);
    const Dim result_stride = padded_stride(block_tiles_ * kGroupColumns);
    const kernel::Buffer inputs = builder_.scratch("inputs", DType::F32, kPoints * input_stride);
    const kernel::Buffer results = builder_.scratch("results", DType::F32, kPoints * result_stride);
    const kernel::Buffer is_safe = builder_.scratch("is_safe", DType::Bool, block_tiles_);
    const kernel::Buffer pixels =
        builder_.scratch("pixels", DType::F32, kGroupColumns * kTile * kTile);
    const Depth depth(kernel_, channels_, format_);
    const auto weights_at = [&](const Dim& point, const Dim& panel) {
      return Pointer{memory(Extra::WinogradPanels), (point * panels_ + panel) * channels_ * width};
    };

    for_each_block(builder_, own.rows, block_tiles_, format_.tile_rows, [&](const Span& block) {
      for_each_position(builder_, tiles_, block, [&](const Shape& tile, const Dim& before) {
        transform_patch(kernel_, patch_of(tile), {{inputs, before * row_stride}, input_stride},
                        {memory(Extra::ChannelPeaks), outputs_of(tile), {is_safe, before}});
      });
      for_each_block(builder_, own.panels, kGroupColumns / width, 1, [&](const Span& group) {
        const Span columns = columns_of(builder_, group, width, output_.back());
        builder_.loop("point", kPoints, [&](const Dim& point) {
          // After the last point comes the first of the next group.
          const Dim wraps = eq(point, kPoints - 1);
          multiply(kernel_, {{inputs, point * input_stride}, row_stride},
                   {format_, weights_at(point, group.begin)},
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
          write_tile(tile, pixels, columns, sink);
        });
      });
    });
  }

 private:
  kernel::Buffer memory(size_t i) const { return kernel_.elements.memory_of(operand(conv_, i)); }
  kernel::Buffer memory(Extra extra) const { return memory(*format_.packing.position(extra)); }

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
    const Dim stride = padded_stride(channels_ * kTaps * kTaps);
    const Matrix windows{{builder_.scratch("windows", DType::F32, stride * kTile * kTile)}, stride};
    copy_windows(kernel_, patch_of(tile), windows);
    by_weights(kernel_, conv_, {0})(windows, kTile * kTile, columns, {{pixels}, kGroupColumns});
  }

  void write_tile(const Shape& tile, const kernel::Buffer& pixels, const Span& columns,
                  const Sink& sink) const {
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
                  sink.store(builder_, ops::joined(row, {column}), element);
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
  GemmFormat format_;  ///< Of the transformed weights.
  Dim panels_;
  Dim block_tiles_;
};

}  // namespace

Dim prefers_winograd(const Kernel& kernel) {
  const ir::Var& anchor = kernel.stage.anchor;
  if (!ops::kPackedConv.of(anchor).packing.has_winograd) return 0;
  // Both ways must fetch their weights, which takes as long as this many rows of arithmetic.
  constexpr int64_t kRowsPerFetch = 12;
  constexpr int64_t kTransformCost = 6;
  const Dim direct =
      max(product(ops::leading(anchor->tensor().shape)), kRowsPerFetch) * kTaps * kTaps;
  const Dim own = max(product(tiles_of(anchor)), kRowsPerFetch) * (kPoints + kTransformCost);
  return kernel.tuned(Knob::Winograd, lt(own, direct));
}

void with_winograd(const Kernel& kernel, const ScheduleUser& use) {
  const Winograd winograd(kernel, kernel.stage.anchor);
  use({std::bind_front(&Winograd::share_among_threads, &winograd),
       std::bind_front(&Winograd::compute, &winograd)});
}

}  // namespace supple::schedule::cpu
