#include "schedule/cpu/winograd_tile.h"

#include <algorithm>

#include "kernel/notation.h"

namespace supple::schedule::cpu::winograd {
namespace {

using namespace ops::winograd;
using kernel::BinaryOp;
using kernel::Variable;
using Line = std::vector<Expr>;

/// How many times the largest input of a tile may exceed the largest in any one of its windows.
constexpr double kMostContrast = 32;
/// Below this, no value on the way through the transforms overflows.
constexpr double kLargest = 0x1p90;

/// Applies `transform` down the columns of a patch and then along its rows, and hands each result
/// to `put` with its row and column. `transform` also receives which of the form's it is.
void transform_patch(Builder& builder, int width, const Form& form, int columns,
                     const std::function<Expr(int, int)>& get,
                     const std::function<Line(const Line&, int)>& transform,
                     const std::function<void(int, int, const Expr&)>& put) {
  const auto in_register = [&](const Expr& value) {
    return read(builder.declare("value", value, width));
  };
  std::vector<Line> rows;
  for (int x = 0; x < columns; ++x) {
    Line column;
    for (int y = 0; y < form.transforms[0].points(); ++y) {
      if (const Expr value = get(y, x)) column.push_back(in_register(value));
    }
    if (column.size() > 1) column = transform(column, 0);
    rows.resize(column.size());
    for (size_t y = 0; y < column.size(); ++y) rows[y].push_back(in_register(column[y]));
  }
  for (int y = 0; y < std::ssize(rows); ++y) {
    const Line row = transform(rows[y], 1);
    for (int x = 0; x < std::ssize(row); ++x) put(y, x, row[x]);
  }
}

/// B d. Only the point at infinity needs the sixth input, so five inputs give five points.
Line transform_input(const Line& d, int /*which*/) {
  const Expr even4 = scaled_add(-4, d[2], d[4]);
  const Expr odd4 = scaled_add(-4, d[1], d[3]);
  const Expr even = d[4] - d[2];
  const Expr odd = d[3] - d[1];
  Line points{scaled_add(4, d[0] - d[2], even), even4 + odd4, even4 - odd4,
              scaled_add(2, odd, even), scaled_add(-2, odd, even)};
  if (d.size() == kPoints) points.push_back(scaled_add(-4, odd, d[5] - d[3]));
  return points;
}

/// A m. The weights of integers lack their denominators, which are made up for here.
Line transform_output(const Line& m, int outputs) {
  const auto scaled = [&](const Expr& x, int point) {
    const auto factor = kCommonDenominator / kDenominators[point];
    return is_float(x.type()) ? x : x * factor;
  };
  const std::array ones{scaled(m[1] + m[2], 1), scaled(m[1] - m[2], 1)};
  const std::array twos{m[3] + m[4], m[3] - m[4]};
  Line y{scaled(m[0], 0) + ones[0] + twos[0]};
  for (int i = 1; i < outputs; ++i) y.push_back(scaled_add(1 << i, twos[i % 2], ones[i % 2]));
  y.back() = y.back() + scaled(m[kInfinity], kInfinity);
  return y;
}

/// The integer of which `x` is 24 times as much for each axis, modulo 2^32. A factor of 3 has an
/// inverse there, and a factor of 8 is a shift.
Expr without_denominators(const Expr& x, const Form& form) {
  using kernel::notation::operator>>;
  constexpr uint32_t kThird = 0xAAAAAAAB;
  const bool has_two = form.points() > kPoints;
  return (x * static_cast<int32_t>(has_two ? kThird * kThird : kThird)) >> (has_two ? 6 : 3);
}

// A magnitude is held as the bits of its float32, which as an integer put NaN above infinity.

Expr none() { return kernel::constant(DType::I32, 0); }

Expr magnitude(const Expr& x) {
  using kernel::notation::operator&;
  return bitcast(x, DType::I32) & std::numeric_limits<int32_t>::max();
}

Expr weighted(const Expr& magnitude, const Expr& importance) {
  return bitcast(bitcast(magnitude, DType::F32) * importance, DType::I32);
}

Expr is_within_contrast(const Expr& tile, const Expr& window) {
  const Expr largest = bitcast(tile, DType::F32);
  return binary(BinaryOp::And, kernel::notation::less(largest, kLargest),
                binary(BinaryOp::Le, largest, bitcast(window, DType::F32) * kMostContrast));
}

void combine(Builder& builder, BinaryOp by, const Variable& variable, const Expr& value) {
  builder.assign(variable, binary(by, read(variable), value));
}

/// Whether `position` is one of a few in a patch, at least one of which every window holds.
bool is_central(const Transform& transform, int position) {
  if (transform.taps == 2) return position == 1 || position == 3 || position == 4;
  return transform.taps == 1 || position == 2 || position == 3;
}

/// Writes a helper whose first parameters are a `Patch`.
class PatchHelper {
 public:
  PatchHelper(const Form& form, const Patch& patch, int lanes)
      : form_(form),
        taps_(patch.taps),
        lanes_(lanes),
        patch_(buffer("patch", patch.corner.buffer->type)) {}

  void transform_floats() {
    const kernel::Buffer points = buffer("points", DType::F32);
    const kernel::Buffer importance = buffer("importance", DType::F32);
    const kernel::Buffer extremes = buffer("extremes", DType::I32);
    const Dim point_stride = scalar("point_stride");
    const auto& [down, across] = form_.transforms;
    const bool is_full = taps_ == std::array{down.taps, across.taps};
    const Variable tile = builder_.declare("tile", load(extremes, 0), lanes_);
    const Variable middle = builder_.declare("middle", load(extremes, 1), lanes_);
    for_each_channel([&](const Dim& c, bool checks) {
      const Variable most = builder_.declare("most", none(), lanes_);
      const Variable least = builder_.declare("least", identity(BinaryOp::Min, DType::I32), lanes_);
      transform(points, point_stride, c, [&](int y, int x) {
        const Expr value = read(builder_.declare("input", element(y, x, c, checks), lanes_));
        combine(builder_, BinaryOp::Max, most, magnitude(value));
        if (is_central(form_.transforms[0], y) && is_central(form_.transforms[1], x))
          combine(builder_, BinaryOp::Min, least, magnitude(value));
        return value;
      });
      combine(builder_, BinaryOp::Max, tile, weighted(read(most), load(importance, c)));
      if (is_full)
        combine(builder_, BinaryOp::Max, middle, weighted(read(least), load(importance, c)));
    });
    builder_.store(extremes, 0, across_lanes(BinaryOp::Max, tile));
    if (is_full) builder_.store(extremes, 1, across_lanes(BinaryOp::Max, middle));
  }

  void transform_integers(const GemmFormat& format) {
    const kernel::Buffer points = buffer("points", DType::I16);
    const Dim point_stride = scalar("point_stride");
    fill_ = cast(kernel::index(scalar("fill")), patch_->type);
    // Weights in words of four are taken apart into their even bytes and their odd ones.
    std::vector<int> order(lanes_);
    for (int i = 0; i < lanes_; ++i)
      order[i] = format.group() == 4 ? (i & ~3) + i % 2 * 2 + i / 2 % 2 : i;
    for_each_channel([&](const Dim& c, bool checks) {
      transform(points, point_stride, c, [&](int y, int x) {
        const Variable value =
            builder_.declare("input", format.as_left(element(y, x, c, checks)), lanes_);
        return cast(shuffle(value, value, order), DType::I16);
      });
    });
  }

  /// Writes the largest input of each pixel.
  void find_peaks() {
    const kernel::Buffer importance = buffer("importance", DType::F32);
    const kernel::Buffer peaks = buffer("peaks", DType::I32);
    builder_.loops({length(0), length(1)}, [&](const Shape& at) {
      const Variable peak = builder_.declare("peak", none(), lanes_);
      builder_.vector_loop(channels_, lanes_, [&](const Dim& c) {
        combine(builder_, BinaryOp::Max, peak,
                weighted(magnitude(element(at[0], at[1], c, true)), load(importance, c)));
      });
      builder_.store(peaks, at[0] * kPoints + at[1], across_lanes(BinaryOp::Max, peak));
    });
  }

  Helpers::Helper finish(const std::string& name) {
    return std::make_shared<kernel::Function>(
        kernel::Function{name, buffers_, scalars_, builder_.finish()});
  }

 private:
  kernel::Buffer buffer(const char* name, DType type) {
    return buffers_.emplace_back(kernel::make_buffer(name, type));
  }

  Dim scalar(const char* name) {
    return scalars_.emplace_back(Dim::symbol(name, {-shape::kMaxExtent, shape::kMaxExtent}));
  }

  /// How many pixels the round's windows cover, along the axis of a transform.
  int length(int which) const { return form_.transforms[which].outputs() + taps_[which] - 1; }

  Expr element(const Dim& y, const Dim& x, const Dim& channel, bool checks) const {
    const Dim is_real = both(both(le(top_, y), lt(y, bottom_)), both(le(left_, x), lt(x, right_)));
    return select(kernel::condition(checks ? is_real : Dim(1)),
                  ops::load_element(patch_, y * y_stride_ + x * x_stride_ + channel), fill_);
  }

  /// `body` also learns whether it must check for the ends of the image.
  void for_each_channel(const std::function<void(const Dim&, bool)>& body) {
    const Dim is_inner =
        both(le(max(top_, left_), 0), both(ge(bottom_, length(0)), ge(right_, length(1))));
    const Dim fast = let_size(builder_, "fast", select(is_inner, channels_ / lanes_, 0)) * lanes_;
    builder_.vector_loop(fast, lanes_, [&](const Dim& c) { body(c, false); });
    builder_.vector_loop(let_size(builder_, "rest", channels_ - fast), lanes_,
                         [&](const Dim& c) { body(fast + c, true); });
  }

  void transform(const kernel::Buffer& points, const Dim& stride, const Dim& channel,
                 const std::function<Expr(int, int)>& input) {
    const auto get = [&](int y, int x) {
      if (y == kInfinity && y >= length(0)) return Expr();
      return y < length(0) && x < length(1) ? input(y, x) : kernel::constant(points->type, 0);
    };
    transform_patch(builder_, lanes_, form_, std::max(length(1), kInfinity), get, transform_input,
                    [&](int y, int x, const Expr& value) {
                      builder_.store(points, (y * kPoints + x) * stride + channel, value);
                    });
  }

  const Form& form_;
  std::array<int, 2> taps_;
  int lanes_;
  std::vector<kernel::Buffer> buffers_;
  Shape scalars_;
  kernel::Buffer patch_;
  Dim y_stride_ = scalar("y_stride");
  Dim x_stride_ = scalar("x_stride");
  Dim top_ = scalar("top");
  Dim bottom_ = scalar("bottom");
  Dim left_ = scalar("left");
  Dim right_ = scalar("right");
  Dim channels_ = scalars_.emplace_back(Dim::symbol("channels"));
  Expr fill_ = kernel::constant(DType::F32, 0);
  Builder builder_;
};

void call(const Kernel& kernel, const Form& form, const std::string& stem, const Patch& patch,
          const std::function<void(PatchHelper&)>& write,
          const std::vector<kernel::Pointer>& buffers, const Shape& scalars) {
  const DType type = patch.corner.buffer->type;
  const std::string name = str(name_of(form), "_", stem, "_", patch.taps[0], "x", patch.taps[1],
                               "_", info(type).ir_name);
  const auto make = [&] {
    PatchHelper helper(form, patch,
                       kernel.options.target.lanes(is_float(type) ? DType::F32 : DType::I16));
    write(helper);
    return helper.finish(name);
  };
  kernel.builder.call(kernel.options.helpers->get(name, make), ops::joined({patch.corner}, buffers),
                      ops::joined({patch.y_stride, patch.x_stride, patch.top, patch.bottom,
                                   patch.left, patch.right, patch.channels},
                                  scalars));
}

/// The least, over the windows of `outputs`, of the second largest pixel in each. The largest may
/// be a lone outlier, whose weight in some filter is nearly zero.
Expr weakest_window(Builder& builder, const Form& form, const kernel::Buffer& peaks,
                    const Shape& outputs) {
  std::array<Shape, 2> taps;
  for (const Round& round : form.rounds) {
    for (const int which : {0, 1}) taps[which].emplace_back(round.taps[which]);
  }
  const Variable weakest = builder.declare("weakest", identity(BinaryOp::Min, DType::I32));
  builder.loops(outputs, [&](const Shape& at) {
    const Variable first = builder.declare("first", none());
    const Variable second = builder.declare("second", none());
    builder.loop("round", std::ssize(form.rounds), [&](const Dim& round) {
      builder.loops({pick(taps[0], round), pick(taps[1], round)}, [&](const Shape& tap) {
        const Expr peak =
            load(peaks, round * form.points() + (at[0] + tap[0]) * kPoints + at[1] + tap[1]);
        combine(builder, BinaryOp::Max, second, binary(BinaryOp::Min, read(first), peak));
        combine(builder, BinaryOp::Max, first, peak);
      });
    });
    combine(builder, BinaryOp::Min, weakest, read(second));
  });
  return read(weakest);
}

Helpers::Helper make_output_helper(const std::string& name, const Form& form, DType type,
                                   int lanes) {
  const kernel::Buffer points = kernel::make_buffer("points", type);
  const kernel::Buffer pixels = kernel::make_buffer("pixels", type);
  const Dim point_stride = Dim::symbol("point_stride");
  const Dim vectors = Dim::symbol("vectors");
  Builder builder;
  builder.vector_loop(vectors * lanes, lanes, [&](const Dim& c) {
    transform_patch(
        builder, lanes, form, kPoints,
        [&](int y, int x) { return load(points, (y * kPoints + x) * point_stride + c); },
        [&](const Line& m, int which) {
          return transform_output(m, form.transforms[which].outputs());
        },
        [&](int y, int x, const Expr& value) {
          builder.store(pixels, (y * form.transforms[1].outputs() + x) * kGroupColumns + c,
                        is_float(type) ? value : without_denominators(value, form));
        });
  });
  return std::make_shared<kernel::Function>(
      kernel::Function{name, {points, pixels}, {point_stride, vectors}, builder.finish()});
}

}  // namespace

Guard::Guard(const Kernel& kernel, const Form& form, kernel::Pointer importance)
    : kernel_(kernel),
      form_(form),
      importance_(std::move(importance)),
      extremes_(kernel.builder.scratch("extremes", DType::I32, 2)) {
  for (const int i : {0, 1}) kernel.builder.store(extremes_, i, none());
}

void Guard::transform(const Patch& patch, const Matrix& points) const {
  call(kernel_, form_, "input", patch, &PatchHelper::transform_floats,
       {points.start, importance_, {extremes_}}, {points.stride});
}

void Guard::decide(const Rounds& rounds, const Shape& outputs,
                   const kernel::Pointer& is_safe) const {
  Builder& builder = kernel_.builder;
  const kernel::Buffer peaks =
      builder.scratch("peaks", DType::I32, form_.points() * std::ssize(form_.rounds));
  const Expr largest = load(extremes_, 0);
  // Where all the central pixels are large, that settles it, as it does for most tiles.
  builder.when(
      is_within_contrast(largest, load(extremes_, 1)),
      [&] { builder.store(is_safe.buffer, is_safe.offset, kernel::condition(1)); },
      [&] {
        rounds([&](const Patch& patch, const Dim& round) {
          call(kernel_, form_, "peaks", patch, &PatchHelper::find_peaks,
               {importance_, {peaks, round * form_.points()}}, {});
        });
        const Expr window = weakest_window(builder, form_, peaks, outputs);
        builder.store(is_safe.buffer, is_safe.offset, is_within_contrast(largest, window));
      });
}

void transform_integers(const Kernel& kernel, const Form& form, const GemmFormat& format,
                        const Patch& patch, const Dim& fill, const Matrix& points) {
  call(kernel, form, "input_for_" + format.name(), patch,
       [&](PatchHelper& helper) { helper.transform_integers(format); }, {points.start},
       {points.stride, fill});
}

void transform_results(const Kernel& kernel, const Form& form, const Matrix& points,
                       const Dim& columns, const kernel::Buffer& pixels) {
  const std::string name = str(name_of(form), "_output_", info(pixels->type).ir_name);
  const int lanes = kernel.options.target.lanes(DType::F32);
  const auto make = [&] { return make_output_helper(name, form, pixels->type, lanes); };
  kernel.builder.call(kernel.options.helpers->get(name, make), {points.start, {pixels}},
                      {points.stride, ceil_div(columns, lanes)});
}

std::string name_of(const Form& form) {
  return str("winograd_", form.transforms[0].taps, "x", form.transforms[1].taps);
}

Expr scaled_add(int factor, const Expr& x, const Expr& y) {
  return mul_add(kernel::constant(x.type(), factor), x, y);
}

}  // namespace supple::schedule::cpu::winograd
