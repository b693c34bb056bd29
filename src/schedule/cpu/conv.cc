// Direct convolution, as a matrix product for each group.
//
// A row of the left operand is the input under one output pixel's window. A block of such rows is
// copied into scratch just before it is multiplied, so the copy never leaves the cache.

#include "ops/windows.h"
#include "schedule/cpu/contraction.h"
#include "schedule/cpu/cpu.h"
#include "schedule/cpu/rows.h"

namespace supple::schedule::cpu {
namespace {

using ops::joined;
using ops::leading;

class Patches {
 public:
  Patches(const Kernel& kernel, const ir::Var& conv)
      : builder_(kernel.builder),
        conv_(conv),
        input_(kernel.elements.memory_of(operand(conv, 0))),
        shape_(operand(conv, 0)->tensor().shape),
        window_(ops::window_of(attributes(conv))),
        taps_(leading(attributes(conv).dims("weights"), 2)),
        channels_(attributes(conv).dims("weights").end()[-2]),
        is_dense_(attributes(conv).integer("groups") == 1 && window_.dilations.back() == 1),
        lanes_(kernel.options.target.lanes(is_integer() ? left_type(conv) : DType::F32)),
        fill_(is_integer() ? kernel.elements.at(operand(conv, 2), {})
                           : kernel::constant(left_type(conv), 0)) {}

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
  bool is_integer() const { return ops::as_op(conv_, "conv_integer") != nullptr; }

  /// Copies from the input, or fills. It writes whole vectors: what it writes too much, the next
  /// copy overwrites, or it falls in the row's padding.
  void copy(const kernel::Pointer& to, const std::optional<Dim>& from, const Dim& count) const {
    const auto vector = [&](const Dim& step, const Dim& active) {
      builder_.lanes(lanes_, [&](const Dim& lane) {
        const Dim i = step * lanes_ + lane;
        const Expr is_real = kernel::condition(lt(lane, active));
        builder_.store(
            to.buffer, to.offset + i,
            as_left(conv_,
                    from ? select(is_real, ops::load_element(input_, *from + i), fill_) : fill_));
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
  ir::Var conv_;
  kernel::Buffer input_;
  Shape shape_;
  ops::Window window_;
  Shape taps_;
  Dim channels_;  ///< Of one group.
  bool is_dense_;
  int lanes_;
  Expr fill_;  ///< What a tap outside the image reads.
};

void write_direct(const Kernel& kernel, const ir::Var& anchor) {
  Builder& builder = kernel.builder;
  const ir::Var& weights = operand(anchor, 1);
  const Shape& plain = attributes(anchor).dims("weights");
  const Shape pixels = leading(anchor->tensor().shape);
  const int64_t groups = attributes(anchor).integer("groups");
  const Patches patches(kernel, anchor);

  Contraction c{{groups},
                product(pixels),
                plain.back() / groups,
                weights->tensor().shape[2],
                compute_type(anchor->tensor().dtype)};
  c.computes_left = true;
  c.left = [&](const Shape& group, const Dim& most) -> Contraction::Rows {
    const DType type = left_type(anchor);
    const Dim stride = padded_stride(c.depth) * (size_of(c.type) / size_of(type));
    const kernel::Buffer buffer = builder.scratch("patches", type, most * stride);
    return [=, &builder, &patches](const Span& rows) {
      for_each_position(builder, pixels, rows, [&](const Shape& pixel, const Dim& before) {
        patches.write({buffer, before * stride}, pixel, group[0]);
      });
      return Matrix{{buffer}, stride};
    };
  };
  c.right = [&](const Shape& group, const Span&, const Dim&) {
    const Dim offset = ops::flatten({group[0], 0, 0, 0}, weights->tensor().shape);
    const Depth depth(kernel, c.depth, c.type);
    const Panels panels{{kernel.elements.memory_of(weights), offset}};
    return in_sections(kernel, depth,
                       by_panels(kernel, panels, product(weights->tensor().shape), 0, depth));
  };
  c.finish = [&](const Shape& group, const Span& rows, const Span& columns, const auto& result) {
    const Dim skipped = group[0] * c.columns;
    write_epilogue(
        kernel, anchor, rows, {skipped + columns.begin, columns.count},
        [&](const Dim& row, const Dim& channel) { return result(row, channel - skipped); });
  };
  write_contraction(kernel, c);
}

}  // namespace

void write_conv(const Kernel& kernel, const ir::Var& anchor) {
  kernel.builder.when(
      prefers_winograd(kernel, anchor), [&] { write_winograd(kernel, anchor); },
      [&] { write_direct(kernel, anchor); });
}

}  // namespace supple::schedule::cpu
