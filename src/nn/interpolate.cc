#include "nn/interpolate.h"

#include "nn/unsupported.h"

namespace supple::nn {
namespace {

/// The sum over the taps of the axes that `chosen` has no subscript for yet.
Tensor combine_from(const Tensor& x, const std::vector<Taps>& axes, const Shape& shape,
                    BinaryOp combine, std::vector<ops::Subscript>& chosen) {
  if (chosen.size() == axes.size()) return gather(x, chosen, shape);
  std::optional<Tensor> total;
  for (const Tap& tap : axes[chosen.size()]) {
    chosen.push_back(tap.index);
    Tensor term = combine_from(x, axes, shape, combine, chosen);
    chosen.pop_back();
    if (tap.weight) term = term * *tap.weight;
    if (tap.counts) term = where(*tap.counts, term, like(term, 0));
    total = total ? binary(combine, *total, term) : term;
  }
  return total.value();
}

Tensor cubic_near(const Tensor& d, double a) { return ((a + 2) * d - (a + 3)) * d * d + 1; }

Tensor cubic_far(const Tensor& d, double a) { return ((a * d - 5 * a) * d + 8 * a) * d - 4 * a; }

}  // namespace

Tensor interpolate(const Tensor& x, const std::vector<Taps>& axes, const Shape& shape,
                   BinaryOp combine) {
  constexpr size_t kMostTerms = 1024;
  size_t terms = 1;
  for (const Taps& taps : axes) {
    terms *= taps.size();
    if (terms <= kMostTerms) continue;
    throw Unsupported(str("each result would be interpolated from more than ", kMostTerms,
                          " elements, which is the limit"));
  }
  std::vector<ops::Subscript> chosen;
  return combine_from(x, axes, shape, combine, chosen);
}

Tensor cubic_weight(const Tensor& distance, double a) {
  return where(distance <= 1, cubic_near(distance, a),
               where(distance < 2, cubic_far(distance, a), like(distance, 0)));
}

Taps linear_taps(const Tensor& position) {
  const Tensor below = floor(position);
  const Tensor index = to_index(below);
  const Tensor fraction = position - below;
  // At a whole position both taps read one element, so a neighbour's NaN stays where it is.
  return {{index, 1 - fraction}, {to_index(ceil(position)), fraction}};
}

Taps cubic_taps(const Tensor& position, double a) {
  const Tensor below = floor(position);
  const Tensor index = to_index(below);
  const Tensor fraction = position - below;
  return {{index - 1, cubic_far(1 + fraction, a)},
          {index, cubic_near(fraction, a)},
          {index + 1, cubic_near(1 - fraction, a)},
          {index + 2, cubic_far(2 - fraction, a)}};
}

Tensor to_index(const Tensor& position) {
  constexpr auto kLimit = static_cast<double>(shape::kMaxExtent);
  return cast(clamp(position, -kLimit, kLimit), DType::I64);
}

Tensor clamp_index(const Tensor& index, const Dim& length) {
  return clamp(index, 0, number(index, length - 1));
}

}  // namespace supple::nn
