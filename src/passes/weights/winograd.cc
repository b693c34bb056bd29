// Winograd's weights.
//
// A convolution with packed, constant weights may use Winograd's algorithm where that saves time,
// if its weights look learned. The transforms round every product and mix the pixels of a tile,
// which is lost in the rounding of a dense sum of arbitrary numbers. Weights that were designed
// promise more: sums of whole numbers are whole, equal terms cancel, and what a stencil leaves out
// has no effect. Integers are transformed exactly, so theirs must only be small enough.
//
// Small layers get their weights in Winograd's form too, as a derived constant. Larger ones would
// take longer to fetch in that form than to transform as they are used.
#include "ops/winograd.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>

#include "format/derivation.h"
#include "kernel/scalar.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace supple::passes {
namespace {

using namespace ops::winograd;

/// Fewer inputs to a window than this cannot show that its weights are learned.
constexpr int64_t kLeastDepth = 64;
/// The most of the direct algorithm's time that Winograd's may take, on a large image.
constexpr double kMostTime = 0.9;
/// Of a layer's weights in Winograd's form, if they are kept so.
constexpr int64_t kMostDerivedBytes = int64_t{10} << 20;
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
  explicit Filter(int64_t taps) : nonzero_(taps) {}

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
  std::vector<int64_t> nonzero_;  ///< For each tap.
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
std::optional<std::vector<ops::Scalar>> importance_of(const Var& weights, int64_t channels) {
  const Shape& shape = weights->tensor().shape;
  const int64_t depth = *shape[2].constant();
  const int64_t width = *shape[3].constant();
  const int64_t rows = *shape[1].constant() * depth;
  const std::vector<float> values = floats_of(weights);
  if (!std::ranges::all_of(values, [](float x) { return std::isfinite(x); })) return std::nullopt;
  std::vector<ops::Scalar> importance;
  for (std::span group = values; !group.empty(); group = group.subspan(rows * width)) {
    std::vector<Filter> filters(rows / depth * width, Filter(depth / channels));
    std::vector<float> peaks(channels);
    for (int64_t row = 0; row < rows; ++row) {
      Filter* const panel = &filters[row / depth * width];
      const int64_t tap = row % depth / channels;
      float& peak = peaks[row % channels];
      for (int64_t column = 0; column < width; ++column) {
        const float magnitude = std::abs(group[row * width + column]);
        panel[column].add(tap, magnitude);
        peak = std::max(peak, magnitude);
      }
    }
    const float least = std::ranges::max(peaks) * kDeadFilter;
    const int64_t used = channels - std::ranges::count(peaks, 0.0F);
    for (const Filter& filter : filters) {
      if (filter.peak() >= least && !filter.looks_learned(used)) return std::nullopt;
    }
    for (const float peak : peaks)
      importance.emplace_back(double{std::max(peak, kLeastImportance)});
  }
  return importance;
}

/// Whether every sum of 8-bit inputs by the packed integer `weights` is within `limit` of zero.
bool has_small_sums(const Var& weights, int64_t limit) {
  const auto& [type, shape] = weights->tensor();
  const int64_t depth = *shape[2].constant();
  const int64_t width = *shape[3].constant();
  const int64_t per_word = size_of(type);
  const auto* next = reinterpret_cast<const int8_t*>(weights->as<ir::Constant>()->data.get());
  for (int64_t panel = 0; panel < *(shape[0] * shape[1]).constant(); ++panel) {
    std::vector<std::array<int64_t, 2>> totals(width);  // Of the positive and the negative weights.
    for (int64_t i = 0; i < depth * width * per_word; ++i, ++next)
      totals[i / per_word % width][*next < 0 ? 1 : 0] += std::abs(int{*next});
    for (const auto& [positive, negative] : totals) {
      if (256 * std::max(positive, negative) >= limit) return false;
    }
  }
  return true;
}

/// [groups, panels, taps * channels, width] as [groups, panels, points * rounds, channels * width].
Tensor transformed(const Tensor& weights, const Form& form, const ops::Convolution& conv) {
  const int64_t taps = *product(ops::leading(conv.weights, 2)).constant();
  const int64_t rows = form.points() * std::ssize(form.rounds);
  const int64_t length = *(conv.weights.end()[-2] * weights.dim(3)).constant();
  const Var matrix =
      ops::constant(weights.builder(), DType::F32, {rows, taps}, weight_transform(form, conv))
          .var();
  const ir::TensorType type{DType::F32, {weights.dim(0), weights.dim(1), rows, length}};
  const std::shared_ptr<std::byte> data = ir::allocate_constant(*byte_size(type).constant());
  vm::derive(floats_of(weights.var()), floats_of(matrix), taps, length,
             reinterpret_cast<float*>(data.get()));
  return {weights.builder(), ir::make_var(type, ir::Constant{data, weights.var(), matrix})};
}

bool is_exact_in_integers(const Var& weights, const ops::Packing& packing, const Form& form,
                          const Dim& channels) {
  // The factor that the results come with holds 8 for each axis, which costs them three bits.
  const int lost_bits = form.points() > kPoints ? 6 : 3;
  return packing.kernel->left != DType::I8 &&
         exact_quotient(channels, packing.format().positions) &&
         has_small_sums(weights, int64_t{1} << (31 - lost_bits));
}

class Transformer {
 public:
  std::optional<Tensor> operator()(const Application& app) {
    if (!app.is(ops::kPackedConv) || !app.operands[1].var()->as<ir::Constant>())
      return std::nullopt;
    const Tensor& weights = app.operands[1];
    ops::PackedConvAttributes packed = app.as(ops::kPackedConv);
    ops::Packing& packing = packed.packing;
    const ops::Convolution conv{packed.conv, packed.weights};
    const std::optional<Form> form = form_of(conv);
    const bool is_float32 = packing.format().kind == ops::WeightFormat::Kind::Plain &&
                            compute_type(weights.dtype()) == DType::F32;
    if (!form || !(is_float32 || packing.is_integer()) || conv.weights.back() == Dim(0) ||
        !prove(ge(product(ops::leading(conv.weights)), kLeastDepth))) {
      return std::nullopt;
    }
    const Costs costs(*form, conv, packing);
    if (static_cast<double>(costs.tile) >
        kMostTime * static_cast<double>(costs.pixel * form->outputs()))
      return std::nullopt;

    const Dim& channels = conv.weights.end()[-2];
    std::vector<Tensor> operands = app.operands;
    packing.has_winograd = true;
    if (packing.is_integer()) {
      if (!is_exact_in_integers(weights.var(), packing, *form, channels)) return std::nullopt;
      return ops::make(ops::kPackedConv, operands, packed);
    }
    const auto importance = importance_of(weights.var(), *channels.constant());
    if (!importance) return std::nullopt;
    const Dim bytes = byte_size(weights.var()->tensor()) / product(ops::leading(conv.weights, 2)) *
                      form->points() * std::ssize(form->rounds);
    packing.has_winograd_panels =
        weights.dtype() == DType::F32 && prove(le(bytes, kMostDerivedBytes));
    if (packing.has_winograd_panels) {
      Var& shared = derived_[weights.var()][weight_transform(*form, conv)];
      if (!shared) shared = transformed(weights, *form, conv).var();
      operands.emplace_back(app.builder, shared);
    }
    operands.push_back(
        ops::constant(app.builder, DType::F32, {conv.groups * channels}, *importance));
    return ops::make(ops::kPackedConv, operands, packed);
  }

 private:
  /// Layers that share weights share their form too, if they have the same `weight_transform`.
  ir::ValueMap<Var, std::map<std::vector<ops::Scalar>, Var>> derived_;
};

}  // namespace

ir::Module add_winograd_weights(const ir::Module& module) { return rewrite(module, Transformer()); }

}  // namespace supple::passes
