// Winograd's weights.
//
// A 3x3 convolution with packed, constant weights gets them in Winograd's form too, if they look
// learned. The transforms round every product and mix the pixels of a tile, which is lost in the
// rounding of a dense sum of arbitrary numbers. Weights that were designed promise more: sums of
// whole numbers are whole, equal terms cancel, and what a stencil leaves out has no effect.

#include "ops/winograd.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "kernel/scalar.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace supple::passes {
namespace {

using namespace ops::winograd;

/// With fewer channels, the transforms cost more than they save.
constexpr int64_t kMinChannels = 16;
/// Learned weights take more magnitudes than this in each filter.
constexpr size_t kFewMagnitudes = 16;
/// Nor are they all multiples of one power of two that is within this many bits of the largest.
constexpr int kFewBits = 11;
/// Training leaves some filters at nearly zero, where 16-bit floats have few values. A filter that
/// is this much smaller than the largest is not judged.
constexpr float kDeadFilter = 0x1p-10F;
/// Every channel counts a little in the guard, so that its infinities and overflows are seen.
constexpr float kLeastImportance = 0x1p-30F;

/// The weights of one output channel.
class Filter {
 public:
  void add(int64_t tap, float magnitude) {
    if (magnitude == 0) return;
    ++nonzero_[tap];
    peak_ = std::max(peak_, magnitude);
    const auto bits = std::bit_cast<uint32_t>(magnitude);
    constexpr int kFraction = 23;
    constexpr int kBias = 127;
    lowest_bit_ = std::min(lowest_bit_, static_cast<int>(bits >> kFraction) - kBias - kFraction +
                                            std::countr_zero(bits | 1U << kFraction));
    if (magnitudes_.size() <= kFewMagnitudes && !std::ranges::count(magnitudes_, magnitude))
      magnitudes_.push_back(magnitude);
  }

  float peak() const { return peak_; }

  /// `channels` is the number of input channels that any filter uses.
  bool looks_learned(int64_t channels) const {
    const bool is_whole = lowest_bit_ >= 0;
    const bool is_dense = 2 * std::ranges::min(nonzero_) > channels;
    return !is_whole && is_dense && magnitudes_.size() > kFewMagnitudes &&
           std::ilogb(peak_) - lowest_bit_ >= kFewBits;
  }

 private:
  std::array<int64_t, kTaps * kTaps> nonzero_{};
  float peak_ = 0;
  int lowest_bit_ = 0;  ///< The exponent of the least bit that any weight has set, or 0.
  std::vector<float> magnitudes_;
};

std::vector<float> floats_of(const Var& constant) {
  const DType type = constant->tensor().dtype;
  const std::byte* data = constant->as<ir::Constant>()->data.get();
  std::vector<float> values(product(constant->tensor().shape).constant().value_or(0));
  if (type == DType::F32) {
    std::memcpy(values.data(), data, values.size() * sizeof(float));
    return values;
  }
  for (size_t i = 0; i < values.size(); ++i)
    values[i] =
        static_cast<float>(std::get<double>(kernel::read_scalar(type, data + i * size_of(type))));
  return values;
}

/// The largest weight of each input channel, if all filters of the packed `weights` look learned.
std::optional<std::vector<ops::Scalar>> importance_of(const Var& weights) {
  const Shape& shape = weights->tensor().shape;
  const int64_t panels = *shape[1].constant();
  const int64_t depth = *shape[2].constant();
  const int64_t width = *shape[3].constant();
  const int64_t channels = depth / kTaps / kTaps;
  const std::vector<float> values = floats_of(weights);
  if (!std::ranges::all_of(values, [](float x) { return std::isfinite(x); })) return std::nullopt;

  std::vector<Filter> filters(panels * width);
  std::vector<float> peaks(channels);
  for (int64_t row = 0; row < panels * depth; ++row) {
    Filter* const panel = &filters[row / depth * width];
    const int64_t tap = row % depth / channels;
    float& peak = peaks[row % channels];
    for (int64_t column = 0; column < width; ++column) {
      const float magnitude = std::abs(values[row * width + column]);
      panel[column].add(tap, magnitude);
      peak = std::max(peak, magnitude);
    }
  }
  const float least = std::ranges::max(peaks) * kDeadFilter;
  const int64_t used = channels - std::ranges::count(peaks, 0.0F);
  for (const Filter& filter : filters) {
    if (filter.peak() >= least && !filter.looks_learned(used)) return std::nullopt;
  }
  std::vector<ops::Scalar> importance;
  for (const float peak : peaks) importance.emplace_back(double{std::max(peak, kLeastImportance)});
  return importance;
}

/// [1, panels, 9 * channels, width] as [36, panels, channels, width].
Tensor transformed(const Tensor& weights, const Dim& channels) {
  std::vector<ops::Scalar> both_axes;
  for (int point = 0; point < kPoints; ++point) {
    for (int tap = 0; tap < kTaps * kTaps; ++tap) {
      both_axes.emplace_back(kWeightTransform[point / kPatch][tap / kTaps] *
                             kWeightTransform[point % kPatch][tap % kTaps]);
    }
  }
  const Dim taps = kTaps * kTaps;
  const Dim panels = weights.dim(1);
  const Dim row = channels * weights.dim(3);
  const Tensor transform = ops::constant(weights.builder(), DType::F32, {kPoints, taps}, both_axes);
  const Tensor points =
      ops::matmul(transform, reshape(cast(weights, DType::F32), {panels, taps, row}));
  return reshape(move_axis(points, 1, 0), {kPoints, panels, channels, weights.dim(3)});
}

std::optional<Tensor> with_winograd(const Application& app) {
  if (!app.is(ops::kPackedConv)) return std::nullopt;
  const Tensor& weights = app.operands[1];
  ops::PackedConvAttributes packed = app.as(ops::kPackedConv);
  const Shape& shape = packed.weights;
  if (!weights.var()->as<ir::Constant>() || compute_type(weights.dtype()) != DType::F32 ||
      packed.conv.groups != 1 || ops::leading(shape, 2) != Shape{kTaps, kTaps} ||
      packed.conv.window.strides != ops::Axes{1, 1} ||
      !prove(ge(shape::min(shape[2], shape[3]), kMinChannels))) {
    return std::nullopt;
  }
  const auto importance = importance_of(weights.var());
  if (!importance) return std::nullopt;
  packed.packing.has_winograd = true;
  return ops::make(ops::kPackedConv,
                   {app.operands[0], weights, transformed(weights, shape[2]),
                    ops::constant(app.builder, DType::F32, {shape[2]}, *importance)},
                   packed);
}

}  // namespace

ir::Module add_winograd_weights(const ir::Module& module) { return rewrite(module, with_winograd); }

}  // namespace supple::passes
