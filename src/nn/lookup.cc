// Keys that lie close together index a table directly, as the strings of one vocabulary do, which
// are numbered in order. Others get a cuckoo hash table: each key is in one of two slots.

#include "nn/lookup.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <unordered_set>

namespace supple::nn {
namespace {

/// A direct table may have so many entries for each key, and always the second number.
constexpr uint64_t kMostEntriesPerKey = 8, kFreeEntries = 1024;
constexpr int kMostEvictions = 500;

/// An int64 that is equal only where the elements are.
Tensor identity_of(const Tensor& x) {
  if (x.dtype() == DType::String) return bitcast(x, DType::I64);
  if (!is_float(x.dtype())) return cast(x, DType::I64);
  const Tensor wide = cast(x, DType::F64);
  return bitcast(where(equal(wide, wide), wide + 0.0, like(wide, NAN)), DType::I64);
}

int64_t identity_of(const ops::Scalar& key) {
  const auto* real = std::get_if<double>(&key);
  return real ? std::bit_cast<int64_t>(std::isnan(*real) ? NAN : *real + 0.0)
              : std::get<int64_t>(key);
}

/// Gives a key's two slots, out of 2^bits. It is written once for numbers and for tensors.
struct Hash {
  uint64_t factor;
  int bits;

  template <typename T>
  std::pair<T, T> operator()(const T& key, const auto& apply) const {
    const T spread = apply(BinaryOp::Mul, key, factor);
    const T mixed = apply(BinaryOp::Mul, apply(BinaryOp::Shr, spread, 32) + spread, factor);
    const T first = apply(BinaryOp::Shr, mixed, 64 - bits);
    return {first,
            apply(BinaryOp::Shr, apply(BinaryOp::Mul, mixed, uint64_t{1} << bits), 64 - bits)};
  }
};

/// The position in each slot, or nothing if `hash` leaves no room for some key.
std::optional<std::vector<int32_t>> fill_slots(const std::vector<int64_t>& keys,
                                               const std::vector<int32_t>& winners,
                                               const Hash& hash) {
  const auto apply = [](BinaryOp op, uint64_t a, uint64_t b) {
    return op == BinaryOp::Mul ? a * b : a >> b;
  };
  std::vector<int32_t> slots(size_t{1} << hash.bits, -1);
  for (int32_t homeless : winners) {
    uint64_t left = slots.size();
    for (int evictions = 0; homeless >= 0; ++evictions) {
      if (evictions > kMostEvictions) return std::nullopt;
      const auto [first, second] = hash(static_cast<uint64_t>(keys[homeless]), apply);
      left = first == left ? second : first;
      std::swap(homeless, slots[left]);
    }
  }
  // A free slot may name any key: only that key itself will equal it.
  std::ranges::replace(slots, -1, winners.front());
  return slots;
}

Tensor hashed_position(const Tensor& x, const std::vector<int64_t>& keys,
                       const std::vector<int32_t>& winners) {
  ir::Builder& builder = x.builder();
  constexpr uint64_t kGoldenRatio = 0x9E3779B97F4A7C15;
  Hash hash{kGoldenRatio, static_cast<int>(std::bit_width(winners.size() * 5 / 2))};
  std::optional<std::vector<int32_t>> slots;
  while (!(slots = fill_slots(keys, winners, hash))) hash.factor *= kGoldenRatio;

  const auto [first, second] =
      hash(bitcast(x, DType::U64), [&](BinaryOp op, const Tensor& a, uint64_t b) {
        return binary(op, a, ops::scalar(builder, DType::U64, static_cast<int64_t>(b)));
      });
  const Tensor positions = ops::table(builder, DType::U32, {std::ssize(*slots)}, *slots);
  const Tensor all = ops::table(builder, DType::I64, {std::ssize(keys)}, keys);
  Tensor found = ops::scalar(builder, DType::U32, std::ssize(keys));
  for (const Tensor& slot : {first, second}) {
    const Tensor candidate = take(positions, 0, slot);
    found = where(equal(take(all, 0, candidate), x), candidate, found);
  }
  return found;
}

}  // namespace

Tensor position_among(const Tensor& x, const Tensor& keys, Repeated wins) {
  if (x.dtype() != keys.dtype())
    throw Error(str("it looks up ", keys.dtype(), ", but the input is ", x.dtype()));
  const std::vector<ops::Scalar> given =
      ops::constant_values(keys.var()).value_or(std::vector<ops::Scalar>());
  std::vector<int64_t> numbers;
  for (const ops::Scalar& key : given) numbers.push_back(identity_of(key));
  const auto count = static_cast<int32_t>(numbers.size());
  if (count == 0) return ops::full(x.builder(), DType::U32, x.shape(), int64_t{0});

  std::unordered_set<int64_t> seen;
  std::vector<int32_t> winners;
  for (int32_t i = 0; i < count; ++i) {
    const int32_t position = wins == Repeated::First ? i : count - 1 - i;
    if (seen.insert(numbers[position]).second) winners.push_back(position);
  }
  const auto [least, most] = std::ranges::minmax(numbers);
  const auto offset_of = [least](int64_t number) { return static_cast<uint64_t>(number) - least; };
  if (offset_of(most) >= std::max(kFreeEntries, kMostEntriesPerKey * count))
    return hashed_position(identity_of(x), numbers, winners);

  // The last entry is for all that lies outside, on either side.
  std::vector<int32_t> entries(offset_of(most) + 2, count);
  for (const int32_t position : winners) entries[offset_of(numbers[position])] = position;
  const Tensor offsets =
      bitcast(identity_of(x) - ops::scalar(x.builder(), DType::I64, least), DType::U64);
  return take(ops::table(x.builder(), DType::U32, {std::ssize(entries)}, entries), 0,
              min(offsets, static_cast<double>(entries.size() - 1)));
}

}  // namespace supple::nn
