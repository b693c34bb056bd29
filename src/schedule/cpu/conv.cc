// Convolution by im2col, as a GEMM for each group.
//
// A row of the left operand is the input under one output pixel's window. A block of such rows is
// copied into scratch just before it is multiplied, so the copy never leaves the cache.

#include "ops/windows.h"
#include "schedule/cpu/gemm.h"
#include "schedule/cpu/rows.h"

namespace supple::schedule::cpu {
namespace {

using ops::joined;
using ops::leading;

class Im2col {
 public:
  Im2col(const Kernel& kernel, const ops::Convolution& conv, const GemmFormat& format)
      : builder_(kernel.builder),
        format_(format),
        input_(kernel.elements.memory_of(operand(kernel.stage.anchor, 0))),
        shape_(operand(kernel.stage.anchor, 0)->tensor().shape),
        window_(conv.window),
        taps_(leading(conv.weights, 2)),
        channels_(conv.weights.end()[-2]),
        is_dense_(conv.groups == 1 && window_.dilations.back() == 1),
        lanes_(kernel.options.target.lanes(is_integer() ? format.left : DType::F32)) {
    const auto fill = format.packing.position(ops::Packing::Extra::Fill);
    fill_ = fill ? kernel.elements.at(operand(kernel.stage.anchor, *fill), {})
                 : kernel::constant(format.left, 0);
  }

  /// Writes the patch of the output pixel `pixel` to `row`.
  void write(const kernel::Pointer& row, const Shape& pixel, const Dim& group) const {
    const size_t last = taps_.size() - 1;
    builder_.loops(leading(taps_), [&](const Shape& outer_taps) {
      Shape line{pixel[0]};
      Dim has_line = 1;
      for (size_t axis = 0; axis < last; ++axis) {
        line.push_back(tap_position(window_, axis, pixel[axis + 1], outer_taps[axis]));
        has_line = both(has_line, ops::is_inside(line.back(), shape_[axis + 1]));
      }
      const auto x = [&](const Dim& tap) { return tap_position(window_, last, pixel.back(), tap); };
      const auto is_inside = [&](const Dim& tap) {
        return ops::is_inside(x(tap), shape_[last + 1]);
      };
      const auto copy_taps = [&](const Dim& tap, const Dim& count, const Dim& is_real) {
        const Dim to = row.offset + ops::flatten(joined(outer_taps, {tap}), taps_) * channels_;
        const Dim from = ops::flatten(joined(line, {x(tap), group * channels_}), shape_);
        builder_.when(
            is_real, [&] { copy({row.buffer, to}, from, count * channels_); },
            [&] { copy({row.buffer, to}, std::nullopt, count * channels_); });
      };
      // Neighbouring taps of an ungrouped convolution are one run of memory.
      const Dim is_one_run = is_dense_ ? both(is_inside(0), is_inside(taps_[last] - 1)) : Dim(0);
      builder_.when(
          is_one_run, [&] { copy_taps(0, taps_[last], has_line); },
          [&] {
            builder_.loop("tap", taps_[last], [&](const Dim& tap) {
              copy_taps(tap, 1, both(has_line, is_inside(tap)));
            });
          });
    });
  }

 private:
  bool is_integer() const { return format_.packing.is_integer(); }

  /// Copies from the input, or fills. It writes whole vectors: what it writes too much, the next
  /// copy overwrites, or it falls in the row's padding.
  void copy(const kernel::Pointer& to, const std::optional<Dim>& from, const Dim& count) const {
    const auto vector = [&](const Dim& step, const Dim& active) {
      builder_.lanes(lanes_, [&](const Dim& lane) {
        const Dim i = step * lanes_ + lane;
        const Expr is_real = kernel::condition(lt(lane, active));
        builder_.store(
            to.buffer, to.offset + i,
            format_.as_left(from ? select(is_real, ops::load_element(input_, *from + i), fill_)
                                 : fill_));
      });
    };
    const Dim whole = count / lanes_;
    if (const auto steps = whole.constant(); steps && *steps <= kMaxUnrolled) {
      for (int64_t step = 0; step < *steps; ++step) vector(step, lanes_);
    } else {
      builder_.loop("v", whole, [&](const Dim& step) { vector(step, lanes_); });
    }
    // Few processors can mask a load of bytes, so that is left for the end of the input.
    const Dim may_overrun = !from          ? Dim(1)
                            : is_integer() ? le(*from + (whole + 1) * lanes_, product(shape_))
                                           : Dim(0);
    builder_.when(gt(count % lanes_, 0), [&] {
      builder_.when(
          may_overrun, [&] { vector(whole, lanes_); }, [&] { vector(whole, count % lanes_); });
    });
  }

  static constexpr int64_t kMaxUnrolled = 12;

  Builder& builder_;
  const GemmFormat& format_;
  kernel::Buffer input_;
  Shape shape_;
  ops::Window window_;
  Shape taps_;
  Dim channels_;  ///< Of one group.
  bool is_dense_;
  int lanes_;
  Expr fill_;  ///< What a tap outside the image reads.
};

void with_im2col(const Kernel& kernel, const ScheduleUser& use) {
  Builder& builder = kernel.builder;
  const ir::Var& anchor = kernel.stage.anchor;
  const ops::Convolution conv = ops::convolution_of(anchor);
  const Shape pixels = leading(anchor->tensor().shape);
  const GemmFormat format(kernel.options.target, anchor);
  const Im2col patches(kernel, conv, format);

  const GemmSize size{.batch = {conv.groups},
                      .rows = product(pixels),
                      .columns = conv.weights.back() / conv.groups,
                      .depth = operand(anchor, 1)->tensor().shape[2],
                      .computes_left = true};
  Gemm gemm{size, format};
  gemm.left = [&](const Shape& group, const Dim& most) -> Gemm::Rows {
    const Dim stride = padded_stride(size.depth) * format.group();
    const kernel::Buffer buffer = builder.scratch("patches", format.left, most * stride);
    return [=, &builder, &patches](const Span& rows) {
      for_each_position(builder, pixels, rows, [&](const Shape& pixel, const Dim& before) {
        patches.write({buffer, before * stride}, pixel, group[0]);
      });
      return Matrix{{buffer}, stride};
    };
  };
  gemm.right = [&](const Shape& group, const Span&, const Dim&) {
    return by_weights(kernel, anchor, group);
  };
  gemm.finish = [&](const Shape& group, const Span& rows, const Span& columns, const auto& result,
                    const Sink& sink) {
    const Dim skipped = group[0] * size.columns;
    write_epilogue(
        kernel, rows, {skipped + columns.begin, columns.count},
        [&](const Dim& row, const Dim& channel) { return result(row, channel - skipped); }, sink);
  };
  with_gemm(kernel, gemm, use);
}

}  // namespace

void with_conv(const Kernel& kernel, const ScheduleUser& use) {
  kernel.builder.when(
      prefers_winograd(kernel), [&] { with_winograd(kernel, use); },
      [&] { with_im2col(kernel, use); });
}

}  // namespace supple::schedule::cpu
