#include "schedule/cpu/winograd_tile.h"

#include "kernel/notation.h"
#include "ops/winograd.h"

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

/// Applies `transform` down the columns of a square and then along its rows, and hands each result
/// to `put` with its row and column.
void transform_square(Builder& builder, int width, const std::function<Expr(int, int)>& get,
                      const std::function<Line(const Line&)>& transform,
                      const std::function<void(int, int, const Expr&)>& put) {
  const auto in_register = [&](const Expr& value) {
    return read(builder.declare("value", value, width));
  };
  std::vector<Line> rows;
  for (int x = 0; x < kPatch; ++x) {
    Line column;
    for (int y = 0; y < kPatch; ++y) column.push_back(in_register(get(y, x)));
    column = transform(column);
    rows.resize(column.size());
    for (size_t y = 0; y < column.size(); ++y) rows[y].push_back(in_register(column[y]));
  }
  for (int y = 0; y < std::ssize(rows); ++y) {
    const Line row = transform(rows[y]);
    for (int x = 0; x < std::ssize(row); ++x) put(y, x, row[x]);
  }
}

Expr scaled_add(double factor, const Expr& x, const Expr& y) {
  return mul_add(kernel::constant(DType::F32, factor), x, y);
}

Line transform_input(const Line& d) {
  const Expr even4 = scaled_add(-4, d[2], d[4]);
  const Expr odd4 = scaled_add(-4, d[1], d[3]);
  const Expr even = d[4] - d[2];
  const Expr odd = d[3] - d[1];
  return {scaled_add(4, d[0] - d[2], even),
          even4 + odd4,
          even4 - odd4,
          scaled_add(2, odd, even),
          scaled_add(-2, odd, even),
          scaled_add(-4, odd, d[5] - d[3])};
}

Line transform_output(const Line& m) {
  const Expr sum1 = m[1] + m[2];
  const Expr difference1 = m[1] - m[2];
  const Expr sum2 = m[3] + m[4];
  const Expr difference2 = m[3] - m[4];
  return {m[0] + sum1 + sum2, scaled_add(2, difference2, difference1), scaled_add(4, sum2, sum1),
          scaled_add(8, difference2, difference1) + m[5]};
}

// A magnitude is held as the bits of its float32, which as an integer put NaN above infinity.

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

/// Writes a helper whose first parameters are a `Patch`.
class PatchHelper {
 public:
  PatchHelper(DType type, int lanes) : lanes_(lanes), patch_(buffer("patch", type)) {}

  Helpers::Helper transform(const std::string& name) {
    const kernel::Buffer points = buffer("points", DType::F32);
    const kernel::Buffer importance = buffer("importance", DType::F32);
    const kernel::Buffer peaks = buffer("peaks", DType::I32);
    const kernel::Buffer is_safe = buffer("is_safe", DType::Bool);
    const Dim point_stride = scalar("point_stride");
    const Shape outputs{scalar("rows"), scalar("columns")};

    // Every window holds one of the four pixels in the middle. Where all four are large, that
    // settles it, as it does for most tiles.
    const Variable tile = builder_.declare("tile", none(), lanes_);
    const Variable middle = builder_.declare("middle", none(), lanes_);
    const auto all_channels = [&](const Dim& first, const Dim& count, bool checks) {
      builder_.vector_loop(count, lanes_, [&](const Dim& step) {
        const Dim c = first + step;
        const Variable most = builder_.declare("most", none(), lanes_);
        const Variable least =
            builder_.declare("least", identity(BinaryOp::Min, DType::I32), lanes_);
        const auto get = [&](int y, int x) {
          const Expr value = read(builder_.declare("input", element(y, x, c, checks), lanes_));
          combine(BinaryOp::Max, most, magnitude(value));
          if (y / 2 == 1 && x / 2 == 1) combine(BinaryOp::Min, least, magnitude(value));
          return value;
        };
        transform_square(builder_, lanes_, get, transform_input,
                         [&](int y, int x, const Expr& value) {
                           builder_.store(points, (y * kPatch + x) * point_stride + c, value);
                         });
        combine(BinaryOp::Max, tile, weighted(read(most), load(importance, c)));
        combine(BinaryOp::Max, middle, weighted(read(least), load(importance, c)));
      });
    };
    const Dim is_inner = both(le(max(top_, left_), 0), ge(min(bottom_, right_), kPatch));
    const Dim fast = let_size(builder_, "fast", select(is_inner, channels_ / lanes_, 0)) * lanes_;
    all_channels(0, fast, false);
    all_channels(fast, let_size(builder_, "rest", channels_ - fast), true);

    const Expr largest = read(builder_.declare("largest", across_lanes(BinaryOp::Max, tile)));
    builder_.when(
        is_within_contrast(largest, across_lanes(BinaryOp::Max, middle)),
        [&] { builder_.store(is_safe, 0, kernel::condition(1)); },
        [&] {
          const Expr window = weakest_window(outputs, importance, peaks);
          builder_.store(is_safe, 0, is_within_contrast(largest, window));
        });
    return finish(name);
  }

  Helpers::Helper copy_windows(const std::string& name) {
    const kernel::Buffer windows = buffer("windows", DType::F32);
    const Dim stride = scalar("stride");
    builder_.loops({kTile, kTile, kTaps, kTaps}, [&](const Shape& at) {
      const Dim first = (at[0] * kTile + at[1]) * stride + (at[2] * kTaps + at[3]) * channels_;
      builder_.vector_loop(channels_, lanes_, [&](const Dim& c) {
        builder_.store(windows, first + c, element(at[0] + at[2], at[1] + at[3], c, true));
      });
    });
    return finish(name);
  }

 private:
  static Expr none() { return kernel::constant(DType::I32, 0); }

  kernel::Buffer buffer(const char* name, DType type) {
    return buffers_.emplace_back(kernel::make_buffer(name, type));
  }

  Dim scalar(const char* name) {
    return scalars_.emplace_back(Dim::symbol(name, {-shape::kMaxExtent, shape::kMaxExtent}));
  }

  Expr element(const Dim& y, const Dim& x, const Dim& channel, bool checks) const {
    const Dim is_real = both(both(le(top_, y), lt(y, bottom_)), both(le(left_, x), lt(x, right_)));
    return select(kernel::condition(checks ? is_real : Dim(1)),
                  ops::load_element(patch_, y * y_stride_ + x * x_stride_ + channel),
                  kernel::constant(DType::F32, 0));
  }

  void combine(BinaryOp by, const Variable& variable, const Expr& value) {
    builder_.assign(variable, binary(by, read(variable), value));
  }

  /// The least, over the windows of `outputs`, of the second largest pixel in each. The largest may
  /// be a lone outlier, whose weight in some filter is nearly zero.
  Expr weakest_window(const Shape& outputs, const kernel::Buffer& importance,
                      const kernel::Buffer& peaks) {
    builder_.loops({outputs[0] + kTaps - 1, outputs[1] + kTaps - 1}, [&](const Shape& at) {
      const Variable peak = builder_.declare("peak", none(), lanes_);
      builder_.vector_loop(channels_, lanes_, [&](const Dim& c) {
        combine(BinaryOp::Max, peak,
                weighted(magnitude(element(at[0], at[1], c, true)), load(importance, c)));
      });
      builder_.store(peaks, at[0] * kPatch + at[1], across_lanes(BinaryOp::Max, peak));
    });
    const Variable weakest = builder_.declare("weakest", identity(BinaryOp::Min, DType::I32));
    builder_.loops(outputs, [&](const Shape& at) {
      const Variable first = builder_.declare("first", none());
      const Variable second = builder_.declare("second", none());
      builder_.loops({kTaps, kTaps}, [&](const Shape& tap) {
        const Expr peak = load(peaks, (at[0] + tap[0]) * kPatch + at[1] + tap[1]);
        combine(BinaryOp::Max, second, binary(BinaryOp::Min, read(first), peak));
        combine(BinaryOp::Max, first, peak);
      });
      combine(BinaryOp::Min, weakest, read(second));
    });
    return read(weakest);
  }

  Helpers::Helper finish(const std::string& name) {
    return std::make_shared<kernel::Function>(
        kernel::Function{name, buffers_, scalars_, builder_.finish()});
  }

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
  Builder builder_;
};

Helpers::Helper make_output_helper(const std::string& name, int lanes) {
  const kernel::Buffer points = kernel::make_buffer("points", DType::F32);
  const kernel::Buffer pixels = kernel::make_buffer("pixels", DType::F32);
  const Dim point_stride = Dim::symbol("point_stride");
  const Dim vectors = Dim::symbol("vectors");
  Builder builder;
  builder.vector_loop(vectors * lanes, lanes, [&](const Dim& c) {
    transform_square(
        builder, lanes,
        [&](int y, int x) { return load(points, (y * kPatch + x) * point_stride + c); },
        transform_output,
        [&](int y, int x, const Expr& value) {
          builder.store(pixels, (y * kTile + x) * kGroupColumns + c, value);
        });
  });
  return std::make_shared<kernel::Function>(
      kernel::Function{name, {points, pixels}, {point_stride, vectors}, builder.finish()});
}

void call(const Kernel& kernel, const char* stem,
          Helpers::Helper (PatchHelper::*make)(const std::string&), const Patch& patch,
          const std::vector<kernel::Pointer>& buffers, const Shape& scalars) {
  const DType type = patch.corner.buffer->type;
  const std::string name = str(stem, info(type).ir_name);
  const int lanes = kernel.options.target.lanes(DType::F32);
  kernel.builder.call(
      kernel.options.helpers->get(name, [&] { return (PatchHelper(type, lanes).*make)(name); }),
      ops::joined({patch.corner}, buffers),
      ops::joined({patch.y_stride, patch.x_stride, patch.top, patch.bottom, patch.left, patch.right,
                   patch.channels},
                  scalars));
}

}  // namespace

void transform_patch(const Kernel& kernel, const Patch& patch, const Matrix& points,
                     const Guard& guard) {
  const kernel::Buffer peaks = kernel.builder.scratch("peaks", DType::I32, kPoints);
  call(kernel, "winograd_input_", &PatchHelper::transform, patch,
       {points.start, {guard.importance}, {peaks}, guard.is_safe},
       ops::joined({points.stride}, guard.outputs));
}

void copy_windows(const Kernel& kernel, const Patch& patch, const Matrix& windows) {
  call(kernel, "winograd_windows_", &PatchHelper::copy_windows, patch, {windows.start},
       {windows.stride});
}

void transform_results(const Kernel& kernel, const Matrix& points, const Dim& columns,
                       const kernel::Buffer& pixels) {
  const std::string name = "winograd_output";
  const int lanes = kernel.options.target.lanes(DType::F32);
  kernel.builder.call(
      kernel.options.helpers->get(name, [&] { return make_output_helper(name, lanes); }),
      {points.start, {pixels}}, {points.stride, ceil_div(columns, lanes)});
}

}  // namespace supple::schedule::cpu::winograd
