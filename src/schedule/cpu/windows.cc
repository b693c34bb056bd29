// Windows overlap, so a task copies each input pixel once, into a stretch of the padded image, and
// gives the micro-kernel tables of where the windows start and where their taps lie. It copies only
// what the next block adds, so that is still in the cache when it is read.
//
// Windows that are far apart or spread wide, and those whose pixels are not whole words of the
// micro-kernel, are each copied to a row of their own instead, which is known as im2col.
#include "schedule/cpu/windows.h"

#include "ops/family.h"

namespace supple::schedule::cpu {
namespace {

using kernel::Pointer;
using ops::joined;
using ops::leading;

constexpr int64_t kMaxUnrolled = 12;
/// Beyond this, most of what lies between the taps along an outer axis is of no use to a task.
constexpr int64_t kMostDilation = 2;
constexpr int64_t kMostLastDilation = 64;
constexpr int64_t kFewChannels = 4;
/// The stretch has room for this many times a window's reach. When it is full, one is copied again.
constexpr int64_t kReaches = 4;

class Windows {
 public:
  Windows(const Kernel& kernel, const GemmFormat& format, Dim group)
      : builder_(kernel.builder),
        format_(format),
        input_(kernel.elements.memory_of(operand(kernel.stage.anchor, 0))),
        shape_(operand(kernel.stage.anchor, 0)->tensor().shape),
        conv_(ops::convolution_of(kernel.stage.anchor)),
        pixels_(leading(kernel.stage.anchor->tensor().shape)),
        taps_(leading(conv_.weights, 2)),
        channels_(conv_.weights.end()[-2]),
        group_(std::move(group)),
        lanes_(kernel.options.target.lanes(format.packing.is_integer() ? format.left : DType::F32)),
        fill_(fill_of(kernel)) {}

  bool overlap() const {
    const ops::Window& window = conv_.window;
    for (size_t axis = 0; axis < taps_.size(); ++axis) {
      const int64_t most = axis + 1 == taps_.size() ? kMostLastDilation : kMostDilation;
      if (window.dilations[axis] > most ||
          !prove(le(window.strides[axis], max(taps_[axis], kMostDilation)))) {
        return false;
      }
    }
    // The windows of a volume reach over whole planes, which only a few channels keep small.
    if (taps_.size() > 2 && taps_[0] != Dim(1) && !prove(le(channels_, kFewChannels))) return false;
    const Dim apart = product(ops::to_shape(window.strides));
    return exact_quotient(channels_, format_.group()) && prove(lt(apart, product(taps_)));
  }

  Gemm::Rows in_rows(const Dim& most) const {
    const Dim stride =
        padded_stride(ceil_div(product(taps_) * channels_, format_.group())) * format_.group();
    const kernel::Buffer buffer = builder_.scratch("windows", format_.left, most * stride);
    return [=, *this](const Span& rows) {
      for_each_position(builder_, pixels_, rows, [&](const Shape& pixel, const Dim& before) {
        write_row({buffer, before * stride}, pixel);
      });
      return Matrix{{buffer}, stride};
    };
  }

  Gemm::Rows in_padded_image(const Dim& most) const {
    Shape padded{pixels_[0]};
    Shape last_tap{0};
    for (size_t axis = 0; axis < taps_.size(); ++axis) {
      last_tap.push_back((taps_[axis] - 1) * conv_.window.dilations[axis]);
      padded.push_back(max(pixels_[axis + 1] - 1, 0) * conv_.window.strides[axis] +
                       last_tap.back() + 1);
    }
    const Dim reach = ops::flatten(last_tap, padded) + 1;
    const Dim capacity = min(kReaches * reach + most_advance(padded, most), product(padded));
    const Dim words = channels_ / format_.group();
    const kernel::Buffer image =
        builder_.scratch("image", format_.left, capacity * channels_ + lanes_);
    const kernel::Buffer starts = builder_.scratch("starts", DType::I64, most);
    const kernel::Buffer steps = builder_.scratch("steps", DType::I64, product(taps_) * words);
    builder_.loops(taps_, [&](const Shape& tap) {
      Shape at{0};
      for (size_t axis = 0; axis < tap.size(); ++axis)
        at.push_back(tap[axis] * conv_.window.dilations[axis]);
      builder_.vector_loop(words, format_.lanes() / 2, [&](const Dim& word) {
        builder_.store(steps, ops::flatten(tap, taps_) * words + word,
                       kernel::index(ops::flatten(at, padded) * words + word));
      });
    });
    // The stretch holds the pixels from `base` up to `filled`.
    const kernel::Variable base = builder_.declare("base", kernel::index(0));
    const kernel::Variable filled = builder_.declare("filled", kernel::index(0));
    return [=, *this](const Span& rows) {
      const auto now = [&](const kernel::Variable& variable) {
        return builder_.let(variable->name, read(variable), {0, shape::kMaxExtent});
      };
      const auto start_at = [&](const Dim& row) {
        Shape pixel = ops::unflatten(row, pixels_);
        for (Dim& position : pixel) position = let_size(builder_, "at", position);
        return let_size(builder_, "start", start_of(pixel, padded));
      };
      const Dim first = start_at(rows.begin);
      const Dim end = start_at(rows.begin + rows.count - 1) + reach;
      builder_.when(either(gt(end - now(base), capacity), gt(first, now(filled))), [&] {
        builder_.assign(base, kernel::index(first));
        builder_.assign(filled, kernel::index(first));
      });
      const Dim origin = now(base);
      const Dim from = now(filled);
      for_each_run(builder_, padded, {from, end - from},
                   [&](const Shape& line, const Span& run, const Dim& before) {
                     write_run({image, (from - origin + before) * channels_}, line, run);
                   });
      builder_.assign(filled, kernel::index(end));
      for_each_position(builder_, pixels_, rows, [&](const Shape& pixel, const Dim& before) {
        builder_.store(starts, before, kernel::index((start_of(pixel, padded) - origin) * words));
      });
      return Matrix{{image}, 0, {starts}, steps};
    };
  }

  void write_row(const Pointer& row, const Shape& pixel) const {
    const ops::Window& window = conv_.window;
    const size_t last = taps_.size() - 1;
    builder_.loops(leading(taps_), [&](const Shape& outer_taps) {
      Shape line{pixel[0]};
      for (size_t axis = 0; axis < last; ++axis)
        line.push_back(tap_position(window, axis, pixel[axis + 1], outer_taps[axis]));
      const auto x = [&](const Dim& tap) { return tap_position(window, last, pixel.back(), tap); };
      const auto is_inside = [&](const Dim& tap) {
        return ops::is_inside(x(tap), shape_[last + 1]);
      };
      const auto copy_taps = [&](const Dim& tap, const Dim& count, const Dim& is_real) {
        const Pointer to{row.buffer,
                         row.offset + ops::flatten(joined(outer_taps, {tap}), taps_) * channels_};
        builder_.when(
            is_real, [&] { copy(to, address(line, x(tap)), count * channels_); },
            [&] { copy(to, std::nullopt, count * channels_); });
      };
      // Neighbouring taps of an ungrouped convolution are one run of memory.
      const bool is_dense = conv_.groups == 1 && window.dilations.back() == 1;
      builder_.when(
          is_dense ? both(is_inside(0), is_inside(taps_[last] - 1)) : Dim(0),
          [&] { copy_taps(0, taps_[last], has_line(line)); },
          [&] {
            builder_.loop("tap", taps_[last], [&](const Dim& tap) {
              copy_taps(tap, 1, both(has_line(line), is_inside(tap)));
            });
          });
    });
    // Half a word of garbage might be NaN, which a weight of zero does not hide.
    const Dim depth = product(taps_) * channels_;
    if (format_.left == DType::BF16 && !exact_quotient(depth, format_.group()))
      builder_.store(row.buffer, row.offset + depth, kernel::constant(format_.left, 0));
  }

 private:
  /// The number, in the padded image, of the first pixel of a window.
  Dim start_of(Shape pixel, const Shape& padded) const {
    for (size_t axis = 0; axis < taps_.size(); ++axis)
      pixel[axis + 1] = pixel[axis + 1] * conv_.window.strides[axis];
    return ops::flatten(pixel, padded);
  }

  /// A bound on how far apart the first and the last of `count` consecutive windows start.
  Dim most_advance(const Shape& padded, const Dim& count) const {
    Dim advance = 0;
    Shape inner_end(padded.size(), 0);
    for (size_t axis = padded.size(); axis-- > 0;) {
      // What a step along this axis adds, from the last window of the inner axes.
      Shape next(padded.size(), 0);
      next[axis] = 1;
      const Dim steps = ceil_div(count, max(product(std::span(pixels_).subspan(axis + 1)), 1));
      advance = advance + steps * (start_of(next, padded) - start_of(inner_end, padded));
      inner_end[axis] = pixels_[axis] - 1;
    }
    return advance;
  }

  Dim has_line(const Shape& line) const {
    Dim is_real = 1;
    for (size_t axis = 1; axis < line.size(); ++axis)
      is_real = both(is_real, ops::is_inside(line[axis], shape_[axis]));
    return is_real;
  }

  Dim address(const Shape& line, const Dim& x) const {
    return ops::flatten(joined(line, {x, group_ * channels_}), shape_);
  }

  /// Writes `run` of a line of the padded image.
  void write_run(const Pointer& to, Shape line, const Span& run) const {
    const Shape& before = conv_.window.before;
    for (size_t axis = 1; axis < line.size(); ++axis) line[axis] = line[axis] - before[axis - 1];
    const Dim x = run.begin - before.back();
    const Dim left =
        let_size(builder_, "left", select(has_line(line), clamp(-x, 0, run.count), run.count));
    const Dim right = let_size(builder_, "right", clamp(shape_.end()[-2] - x, left, run.count));
    const auto at = [&](const Dim& i) { return Pointer{to.buffer, to.offset + i * channels_}; };
    copy(to, std::nullopt, left * channels_);
    if (conv_.groups == 1) {
      copy(at(left), address(line, x + left), (right - left) * channels_);
    } else {
      builder_.loop("x", right - left, [&](const Dim& i) {
        copy(at(left + i), address(line, x + left + i), channels_);
      });
    }
    copy(at(right), std::nullopt, (run.count - right) * channels_);
  }

  /// Copies from the input, or fills. It writes whole vectors: what it writes too much, the next
  /// copy overwrites, or it falls in the padding of the scratch.
  void copy(const Pointer& to, const std::optional<Dim>& from, const Dim& count) const {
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
    const Dim may_overrun = !from ? Dim(1)
                            : format_.packing.is_integer()
                                ? le(*from + (whole + 1) * lanes_, product(shape_))
                                : Dim(0);
    builder_.when(gt(count % lanes_, 0), [&] {
      builder_.when(
          may_overrun, [&] { vector(whole, lanes_); }, [&] { vector(whole, count % lanes_); });
    });
  }

  Builder& builder_;
  GemmFormat format_;
  kernel::Buffer input_;
  Shape shape_;
  ops::Convolution conv_;
  Shape pixels_;  ///< Of the result.
  Shape taps_;
  Dim channels_;  ///< Of one group.
  Dim group_;
  int lanes_;
  Expr fill_;
};

}  // namespace

Expr fill_of(const Kernel& kernel) {
  const ir::Var& conv = kernel.stage.anchor;
  const auto fill = ops::kPackedConv.of(conv).packing.position(ops::Packing::Extra::Fill);
  return fill ? kernel.elements.at(operand(conv, *fill), {})
              : kernel::constant(compute_type(operand(conv, 0)->tensor().dtype), 0);
}

void copy_window(const Kernel& kernel, const GemmFormat& format, const Pointer& row,
                 const Shape& pixel, const Dim& group) {
  Windows(kernel, format, group).write_row(row, pixel);
}

Gemm::Rows windows_of(const Kernel& kernel, const GemmFormat& format, const Dim& group,
                      const Dim& most) {
  const Windows windows(kernel, format, group);
  return windows.overlap() ? windows.in_padded_image(most) : windows.in_rows(most);
}

}  // namespace supple::schedule::cpu
