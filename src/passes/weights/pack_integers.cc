// Turns contractions of quantized operands into integer ones.
//
// With zero points z and y, the sum of (a - z) * (w - y) is that of a * w, less z times the sum of
// w, less y times the sum of a - z. The first term is the integer contraction, and the others and
// the scales are its epilogue. All of it is exact in int32. A float contraction is rewritten only
// if its weights are constant and its sums cannot overflow; so attention stays one float kernel.
// Narrow groups stay in float32 too, where their few products are exact.

#include <algorithm>
#include <cmath>
#include <numeric>
#include <unordered_set>

#include <ranges>
#include "passes/passes.h"
#include "passes/weights/convolutions.h"
#include "passes/weights/quantized.h"

namespace supple::passes {
namespace {

using ops::BinaryOp;
using Result = std::optional<Tensor>;

// How many products of 8-bit differences can be added without overflow, and without rounding.
constexpr int64_t kExactInInt32 = 1 << 15;
constexpr int64_t kExactInFloat32 = 1 << 8;

Tensor wide(const Tensor& x) { return cast(x, DType::I32); }
Tensor real(const Tensor& x) { return cast(x, DType::F32); }

Quantized in_bytes(Quantized q) {
  q.values = cast(q.values, compute_type(q.values.dtype()));
  return q;
}

/// The least and the largest of 8-bit `values`, as far as the constant that they come from shows.
std::pair<int, int> range_of(Tensor values) {
  while (const auto moved = defined_by(values, {ops::kTranspose, ops::kReshape, ops::kSlice}))
    values = moved->operands[0];
  if (const auto joined = defined_by(values, ops::kConcat)) {
    std::vector<int> ends;
    for (const Tensor& part : joined->operands) {
      const auto [least, most] = range_of(part);
      ends.insert(ends.end(), {least, most});
    }
    return {std::ranges::min(ends), std::ranges::max(ends)};
  }
  const int first = is_signed(values.dtype()) ? INT8_MIN : 0;
  const auto* constant = values.var()->as<ir::Constant>();
  if (!constant || info(values.dtype()).bits != 8 || values.size() == Dim(0))
    return {first, first + UINT8_MAX};
  const std::span bytes(constant->data.get(), *values.size().constant());
  const auto number = [&](std::byte byte) {
    return (std::to_integer<int>(byte) - first) % 256 + first;
  };
  const auto [least, most] = std::ranges::minmax(bytes | std::views::transform(number));
  return {least, most};
}

/// Weights as int8, with the packing for them.
struct Weights : Quantized {
  ops::Packing packing;
};

/// Weights that span only seven bits are moved to within 64 of zero, where the target gains by it.
Weights in_signed_bytes(const Quantized& given, const target::Target& target) {
  constexpr int kSmall = 64;
  const auto [least, most] = range_of(given.values);
  const bool is_signed_byte = is_signed(given.values.dtype());
  const bool is_small =
      is_signed_byte ? least >= -kSmall && most <= kSmall : most - least <= 2 * kSmall;
  const ops::MicroKernel& kernel =
      choose_micro_kernel(target, ops::WeightFormat::Kind::Integer, is_small ? 7 : 8);
  Weights q{in_bytes(given), {&kernel, target.panel_width(DType::I32)}};
  if (is_signed_byte) return q;
  // A zero point of 0 spares the sums of the left operand, so the usual ones are tried first.
  const auto fits = [&, least = least, most = most](int middle) {
    return least >= middle - kSmall && most <= middle + kSmall;
  };
  const int shift = kernel.format.bits == 8 || fits(128) ? 128
                    : fits(kSmall)                       ? kSmall
                                                         : least + kSmall;
  q.values = cast(wide(q.values) - shift, DType::I8);
  q.zero = q.zero - shift;
  return q;
}

class IntegerPacker {
 public:
  explicit IntegerPacker(target::Target target) : target_(std::move(target)) {}

  Result operator()(const Application& app) {
    if (app.is(ops::kPool)) return max_pool(app);
    if (!app.is(ops::kMatmul) && !app.is(ops::kConv)) return requantization(app);
    const Tensor& weights = app.operands[1];
    const Shape shape = weights.shape();
    const Dim depth = app.is(ops::kConv) ? product(ops::leading(shape)) : shape.end()[-2];
    const bool is_real = is_float(weights.dtype());
    if (constants_.contains(app.operands[0].var()) ||
        (is_real && !(constants_.contains(weights.var()) && prove(le(depth, kExactInInt32))))) {
      return std::nullopt;
    }
    const auto a = as_quantized(app.operands[0]);
    const auto w = a ? as_quantized(weights) : std::nullopt;
    if (!w || !a->has_whole_zero || !w->has_whole_zero || a->block_axis >= 0 ||
        w->block_axis >= 0) {
      return std::nullopt;
    }
    const Result total = app.is(ops::kConv) ? conv(app, in_bytes(*a), in_signed_bytes(*w, target_))
                                            : matmul(in_bytes(*a), in_signed_bytes(*w, target_));
    if (!total) return std::nullopt;
    return is_real ? noted(cast(real(*total) * (a->scale * w->scale), weights.dtype()))
                   : wide(*total);
  }

 private:
  Tensor noted(const Tensor& x) {
    scaled_.insert(x.var());
    return x;
  }

  /// A scaled sum is not rounded as the model's float sum would be anyway. So where it is divided
  /// by the next scale, after a bias and a clamp at most, the reciprocal serves as well.
  Result requantization(const Application& app) {
    if (app.operands.size() != 2 || !scaled_.contains(app.operands[0].var()) ||
        !constants_.contains(app.operands[1].var())) {
      return std::nullopt;
    }
    if (app.is_any_of({ops::kAdd, ops::kMax, ops::kMin})) return noted(app.apply());
    if (!app.is(ops::kDiv) || app.operands[0].dtype() != DType::F32) return std::nullopt;
    const Tensor reciprocal = 1 / app.operands[1];
    const bool is_usable =
        std::isnormal(static_cast<float>(scalar_value(reciprocal.var()).value_or(0)));
    return is_usable ? Result(app.operands[0] * reciprocal) : std::nullopt;
  }

  /// The contraction `made` of the values, corrected for both zero points. `row_sums` gives the
  /// sums of the centered left operand.
  Tensor corrected(const Application& made, const Quantized& a, const Weights& w,
                   const ops::Axes& depth_axes,
                   const std::function<Tensor(const Tensor&)>& row_sums) const {
    // What comes before the contraction cannot take its place in the epilogue's kernel.
    const bool is_symmetric = scalar_value(w.zero.var()) == 0.0;
    const Result rows = is_symmetric ? Result() : row_sums(wide(a.values) - wide(a.zero));
    const auto offset =
        static_cast<double>(ops::offset_into(*w.packing.kernel->left, a.values.dtype()));
    const Tensor zero = a.zero + offset;
    const Tensor columns = sum(wide(w.values), depth_axes);
    Tensor total = made.apply();
    if (scalar_value(zero.var()) != 0.0) total = total - wide(zero) * columns;
    return rows ? total - *rows * wide(w.zero) : total;
  }

  Result matmul(const Quantized& a, const Weights& w) const {
    const int64_t last = a.values.rank() - 1;
    const int64_t depth = w.values.rank() - 2;
    if (!a.is_uniform(last) || !w.is_uniform(depth)) return std::nullopt;
    const Application made{a.values.builder(),
                           nullptr,
                           definition(ops::kPackedMatmul),
                           {a.values, w.packing.pack(w.values)},
                           ops::kPackedMatmul.encode({w.packing, w.values.dim(depth + 1)})};
    return corrected(made, a, w, {depth}, [&](const Tensor& x) { return sum(x, {last}); });
  }

  Result conv(const Application& app, Quantized x, Weights w) const {
    const Shape shape = w.values.shape();
    const ops::ConvAttributes given = app.as(ops::kConv);
    const int64_t groups = given.groups;
    const int64_t last = w.values.rank() - 1;
    ops::Axes depth_axes(last);
    std::iota(depth_axes.begin(), depth_axes.end(), 0);
    const auto is_uniform = [&](int64_t axis) { return w.is_uniform(axis); };
    if (!x.is_uniform() || !std::ranges::all_of(depth_axes, is_uniform)) return std::nullopt;
    if (has_narrow_groups(target_, w.values, given)) return in_floats(app, x, w);
    if (const auto pixels = sampled_pixels(app, x.values)) {
      x.values = *pixels;
      for (Tensor* part : {&w.values, &w.zero, &w.scale}) {
        *part = reshape(*part, {part->dim(last - 1), part->dim(last)});
      }
      return matmul(x, w);
    }
    if (groups > 1 && scalar_value(w.zero.var()) != 0.0) return std::nullopt;

    const Tensor fill = cast(reshape(x.zero, {}), x.values.dtype());
    ops::Packing packing = w.packing;
    packing.has_fill = true;
    const Application made{app.builder,
                           nullptr,
                           definition(ops::kPackedConv),
                           {x.values, packing.pack(group_matrices(w.values, groups)), fill},
                           ops::kPackedConv.encode({packing, shape, given})};
    return corrected(made, x, w, depth_axes, [&](const Tensor& centered) {
      return pool(BinaryOp::Add, sum(centered, {last}), ops::leading(shape, 2), given.window);
    });
  }

  static Result in_floats(Application app, const Quantized& x, const Quantized& w) {
    if (!prove(le(product(ops::leading(w.values.shape())), kExactInFloat32))) return std::nullopt;
    app.operands = {real(x.values) - x.zero, real(w.values) - w.zero};
    return app.apply();
  }

  /// A positive scale keeps the order, so the largest of a window is found among the bytes. That
  /// needs a tap inside the image in every window.
  static Result max_pool(Application app) {
    const auto [by, taps, window] = app.as(ops::kPool);
    if (by != BinaryOp::Max) return std::nullopt;
    const Tensor x = app.operands[0];
    const auto q = as_quantized(x);
    if (!q || !q->is_uniform() || !(scalar_value(q->scale.var()) > 0.0) ||
        x.dtype() != DType::F32) {
      return std::nullopt;
    }
    for (size_t axis = 0; axis < window.output.size(); ++axis) {
      const Dim last_start = ops::tap_position(window, axis, window.output[axis] - 1, 0);
      if (window.dilations[axis] != 1 || !app.builder.knows(lt(window.before[axis], taps[axis])) ||
          !app.builder.knows(lt(last_start, x.shape()[axis + 1]))) {
        return std::nullopt;
      }
    }
    app.operands = {in_bytes(*q).values};
    return (real(app.apply()) - q->zero) * q->scale;
  }

  target::Target target_;

  Constants constants_;
  std::unordered_set<Var> scaled_;
};

}  // namespace

ir::Module pack_integers(const ir::Module& module, const target::Target& target) {
  return rewrite(module, IntegerPacker(target));
}

}  // namespace supple::passes
