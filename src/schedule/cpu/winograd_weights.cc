// G w G', for weights that are transformed as they are used. One row of the points at a time takes
// about one load for each result, and leaves few enough results to stay in the cache.
#include "schedule/cpu/winograd_weights.h"

#include "kernel/notation.h"

namespace supple::schedule::cpu::winograd {
namespace {

using namespace ops::winograd;
using Line = std::vector<Expr>;

/// G w. Integers go without the denominators.
Line transform_across(const Line& w, bool is_full) {
  const auto divided = [&](const Expr& x, int point) {
    return is_float(x.type()) ? x * (1.0 / kDenominators[point]) : x;
  };
  Line points{divided(w[0], 0)};
  for (const int point : {1, 3}) {
    const int at = kFinitePoints[point];
    const auto every_other = [&](size_t i) {
      return i + 2 < w.size() ? scaled_add(at * at, w[i + 2], w[i]) : w[i];
    };
    const Expr even = divided(every_other(0), point);
    const Expr odd = w.size() > 1 ? divided(every_other(1), point) : Expr();
    for (const int factor : {at, -at}) points.push_back(odd ? scaled_add(factor, odd, even) : even);
  }
  if (is_full) points.push_back(w.back());
  return points;
}

/// The helper evaluates the rows of taps as a polynomial at `point`, over `denominator`.
Helpers::Helper make_helper(const std::string& name, const GemmFormat& format,
                            const std::array<int, 2>& counts, bool is_full) {
  using namespace kernel::notation;
  const bool is_integer = format.packing.is_integer();
  // A word of four bytes is two int16, whose low bytes make one step and whose high bytes the next.
  const int parts = is_integer ? static_cast<int>(format.group()) / 2 : 1;
  const DType type = is_integer ? DType::I16 : DType::F32;
  const int per_column = is_integer ? 2 : 1;
  const int lanes = format.lanes() * per_column;
  const int width = format.width() * per_column;
  const kernel::Buffer in = kernel::make_buffer("weights", !is_integer  ? format.right
                                                           : parts == 2 ? DType::I16
                                                                        : DType::I8);
  const kernel::Buffer out = kernel::make_buffer("points", type);
  const auto size = [](const char* own) { return Dim::symbol(own); };
  const auto number = [](const char* own) {
    return Dim::symbol(own, {-kCommonDenominator, kCommonDenominator});
  };
  const Dim y_stride = size("y_stride");
  const Dim x_stride = size("x_stride");
  const Dim panel_stride = size("panel_stride");
  const Dim panels = size("panels");
  const Dim steps = size("steps");
  const Dim point_stride = size("point_stride");
  const Dim point = number("point");
  const Dim denominator = number("denominator");

  Builder builder;
  Line factors;
  Dim power = 1;
  for (int y = 0; y < counts[0]; ++y, power = power * point) {
    const Expr factor = cast(kernel::index(power), type);
    factors.push_back(read(builder.declare(
        "factor", is_integer ? factor : factor / cast(kernel::index(denominator), type))));
  }
  const auto write = [&](const Dim& panel, const Dim& step, const Dim& column, int part) {
    Line row;
    for (int x = 0; x < counts[1]; ++x) {
      Expr sum;
      for (int y = 0; y < counts[0]; ++y) {
        const Dim tap = (panel * panel_stride + y * y_stride + x * x_stride) * per_column;
        Expr weight = cast(ops::load_element(in, tap + step * width + column), type);
        if (parts == 2) weight = (part == 0 ? weight << 8 : weight) >> 8;
        sum = !sum ? (is_integer ? weight : factors[y] * weight) : mul_add(factors[y], weight, sum);
      }
      row.push_back(read(builder.declare("tap", sum, lanes)));
    }
    row = transform_across(row, is_full);
    const Dim offset = ((panel * steps + step) * parts + part) * width + column;
    for (int x = 0; x < std::ssize(row); ++x)
      builder.store(out, x * point_stride * per_column + offset, row[x]);
  };
  builder.loops({panels, steps}, [&](const Shape& at) {
    for (int i = 0; i < format.panel_vectors() * parts; ++i)
      builder.lanes(lanes, [&](const Dim& lane) {
        write(at[0], at[1], i / parts * lanes + lane, i % parts);
      });
  });
  return std::make_shared<kernel::Function>(kernel::Function{
      name,
      {in, out},
      {y_stride, x_stride, panel_stride, panels, steps, point_stride, point, denominator},
      builder.finish()});
}

}  // namespace

void transform_weights(const Kernel& kernel, const Form& form, const GemmFormat& format,
                       const Taps& taps, const Dim& y, const Matrix& points) {
  const auto call = [&](int rows, const Dim& first_row, const Dim& point, const Dim& denominator) {
    const std::array counts{rows, taps.counts[1]};
    const bool is_full = counts[1] == form.transforms[1].taps;
    const std::string name =
        str("winograd_weights_", format.name(), "_", rows, "x", counts[1], is_full ? "" : "_short");
    kernel.builder.call(
        kernel.options.helpers->get(name,
                                    [&] { return make_helper(name, format, counts, is_full); }),
        {{taps.first.buffer, taps.first.offset + first_row * taps.y_stride}, points.start},
        {taps.y_stride, taps.x_stride, taps.panel_stride, taps.panels, taps.steps, points.stride,
         point, denominator});
  };
  if (form.transforms[0].taps == 1) return call(1, 0, 0, 1);
  const Dim denominator = pick({kDenominators.begin(), kDenominators.end()}, y);
  // The points 0 and infinity take the first tap and the last.
  kernel.builder.when(
      eq(y % kInfinity, 0), [&] { call(1, y / kInfinity * (taps.counts[0] - 1), 0, denominator); },
      [&] {
        call(taps.counts[0], 0, pick({kFinitePoints.begin(), kFinitePoints.end()}, y), denominator);
      });
}

}  // namespace supple::schedule::cpu::winograd
