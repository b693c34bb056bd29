#include "ops/winograd.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "ops/indexing.h"

namespace supple::ops::winograd {
namespace {

/// Each round has code of its own.
constexpr int64_t kMostRounds = 12;
/// An axis is transformed if that leaves at most this part of its products.
constexpr double kMostProducts = 0.75;

/// One way to cover the taps along an axis.
struct Split {
  Transform transform;
  std::vector<std::pair<int64_t, int>> rounds;  ///< The first tap of each, and how many it has.
  double share = 1;                             ///< Of the direct algorithm's products.
};

Split split(int64_t axis, int64_t taps, int64_t stride, int per_round) {
  Split made{{axis, per_round}};
  int64_t products = 0;
  for (int64_t phase = 0; phase < std::min(stride, taps); ++phase) {
    for (int64_t first = phase; first < taps; first += per_round * stride) {
      const auto own =
          static_cast<int>(std::min<int64_t>((taps - 1 - first) / stride + 1, per_round));
      made.rounds.emplace_back(first, own);
      products += made.transform.points() - (own < per_round ? 1 : 0);
    }
  }
  made.share = static_cast<double>(products) / static_cast<double>(taps * made.transform.outputs());
  return made;
}

Split best_split(const Window& window, int64_t axis, int64_t taps) {
  const int64_t stride = window.strides[axis];
  Split best = split(axis, taps, stride, 1);
  if (stride > 1 && window.dilations[axis] > 1) return best;
  for (const int per_round : {3, 2, 4}) {
    const Split other = split(axis, taps, stride, per_round);
    if (other.share <= kMostProducts && other.share < best.share) best = other;
  }
  return best;
}

std::array<bool, 2> fullness(const Form& form, const Round& round) {
  return {round.taps[0] == form.transforms[0].taps, round.taps[1] == form.transforms[1].taps};
}

/// An element of G, for a round that has `tap`.
double weight_factor(const Transform& transform, int point, int tap) {
  if (transform.taps == 1) return 1;
  if (point == kInfinity) return tap == transform.taps - 1 ? 1 : 0;
  return std::pow(kFinitePoints[point], tap) / kDenominators[point];
}

}  // namespace

int Form::outputs_along(int64_t axis) const {
  const auto* found = std::ranges::find(transforms, axis, &Transform::axis);
  return found == transforms.end() ? 1 : found->outputs();
}

std::array<int, 2> Form::rounds_at(int point) const {
  const auto has_weight = [&](const Round& round) {
    const auto [down, across] = fullness(*this, round);
    return (down || point / kPoints != kInfinity) && (across || point % kPoints != kInfinity);
  };
  const auto first = std::ranges::find_if(rounds, has_weight) - rounds.begin();
  return {static_cast<int>(first),
          static_cast<int>(first + std::ranges::count_if(rounds, has_weight))};
}

std::optional<Form> form_of(const Convolution& conv) {
  const Shape taps = leading(conv.weights, 2);
  const auto area = product(taps).constant();
  if (!are_constant(conv.weights) || area < 2 || area > 16 * kMostRounds) return std::nullopt;
  std::vector<Split> splits;
  for (int64_t axis = std::ssize(taps); axis-- > 0;)
    splits.push_back(best_split(conv.window, axis, *taps[axis].constant()));
  std::ranges::sort(splits, {},
                    [](const Split& one) { return std::pair(one.share, -one.transform.axis); });
  if (splits[0].transform.taps == 1) return std::nullopt;

  Form form{.rounds = {{Axes(taps.size()), {1, 1}}}};
  for (size_t i = 0; i < splits.size(); ++i) {
    const int64_t axis = splits[i].transform.axis;
    if (i >= 2) splits[i] = split(axis, *taps[axis].constant(), 1, 1);
    const bool is_transformed = splits[i].transform.taps > 1;
    if (is_transformed) form.transforms[1 - i] = splits[i].transform;
    std::vector<Round> longer;
    for (Round round : form.rounds) {
      for (const auto& [first, count] : splits[i].rounds) {
        round.first[axis] = first;
        if (is_transformed) round.taps[1 - i] = count;
        longer.push_back(round);
      }
    }
    form.rounds = std::move(longer);
  }
  if (std::ssize(form.rounds) > kMostRounds) return std::nullopt;
  std::ranges::sort(form.rounds, {}, [&](const Round& round) {
    const auto [down, across] = fullness(form, round);
    return std::tuple(across ? (down ? 1 : 0) : (down ? 2 : 3), round.taps, round.first);
  });
  return form;
}

std::vector<Scalar> weight_transform(const Form& form, const Convolution& conv) {
  const Shape taps = leading(conv.weights, 2);
  const int64_t area = *product(taps).constant();
  std::vector<Scalar> matrix(form.points() * form.rounds.size() * area, 0.0);
  const auto& [down, across] = form.transforms;
  int64_t row = 0;
  for (int point = 0; point < form.points(); ++point) {
    for (const Round& round : form.rounds) {
      for (int i = 0; i < round.taps[0] * round.taps[1]; ++i) {
        const int y = i / round.taps[1];
        const int x = i % round.taps[1];
        Axes tap = round.first;
        if (y > 0) tap[down.axis] += y * conv.window.strides[down.axis];
        tap[across.axis] += x * conv.window.strides[across.axis];
        matrix[row * area + *flatten({tap.begin(), tap.end()}, taps).constant()] =
            weight_factor(down, point / kPoints, y) * weight_factor(across, point % kPoints, x);
      }
      ++row;
    }
  }
  return matrix;
}

Costs::Costs(const Form& form, const Convolution& conv, const Packing& packing) {
  // For each point of a vector, and for each call.
  constexpr int64_t kInput = 7;
  constexpr int64_t kOutput = 6;
  constexpr int64_t kCall = 80;
  const int64_t lanes = packing.width / packing.kernel->vectors;
  const int64_t channels = *conv.weights.end()[-2].constant();
  const int64_t vectors = *ceil_div(conv.weights.back() / conv.groups, lanes).constant();
  // Only a dot product of whole bytes takes four positions in one instruction.
  const WeightFormat& format = packing.format();
  const int64_t per_word = packing.is_integer() ? 2 : 1;
  const int64_t per_step = format.bits == 8 ? format.positions : per_word;
  pixel = *product(leading(conv.weights)).constant() * vectors / per_step;
  products = 0;
  for (int point = 0; point < form.points(); ++point) {
    const auto [first, end] = form.rounds_at(point);
    products += (end - first) * channels * vectors / per_word;
  }
  const int64_t inputs = *shape::ceil_div(channels, lanes * per_word).constant();
  tile = products + std::ssize(form.rounds) * (kCall + kInput * form.points() * inputs) + kCall +
         kOutput * form.points() * vectors;
}

}  // namespace supple::ops::winograd
