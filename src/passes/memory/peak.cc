// The peak of a module's memory: as a number, as a formula, and as buffers to reserve.

#include <algorithm>
#include <cmath>
#include <map>
#include <numeric>
#include <ranges>
#include <unordered_set>

#include "passes/memory/footprint.h"

namespace supple::passes {
namespace {

using shape::Kind;

/// Expands definitions, and takes of each `max` the operand that is largest at typical sizes.
class Expansion {
 public:
  Expansion(const Footprint& memory, const std::function<int64_t(const Dim&)>& typical)
      : definitions_(memory.definitions), typical_(typical) {
    for (const auto& [symbol, value] : definitions_) values_[symbol] = size_of(value);
  }

  int64_t size_of(const Dim& dim) const {
    return evaluate(dim, [&](const Dim& symbol) {
      const auto found = values_.find(symbol);
      return found == values_.end() ? typical_(symbol) : found->second;
    });
  }

  /// Chains of definitions are as long as the model, so it does not recurse along them.
  Dim operator()(const Shape& terms) {
    std::unordered_set<Dim> needed;
    const auto need = [&](const Dim& dim) {
      for (const Dim& symbol : symbols(largest(dim))) needed.insert(symbol);
    };
    std::ranges::for_each(terms, need);
    for (const auto& [symbol, value] : definitions_ | std::views::reverse) {
      if (needed.contains(symbol)) need(value);
    }
    shape::Substitution done;
    for (const auto& [symbol, value] : definitions_) {
      if (needed.contains(symbol)) done[symbol] = substitute(largest(value), done);
    }
    Dim sum = 0;
    for (const Dim& term : terms) sum = sum + substitute(largest(term), done);
    return sum;
  }

 private:
  Dim largest(const Dim& dim) const {
    const auto size = [&](const Dim& operand) { return size_of(operand); };
    return dim.kind() == Kind::Max ? std::ranges::max(dim.operands(), {}, size) : dim;
  }

  const std::vector<Footprint::Definition>& definitions_;
  const std::function<int64_t(const Dim&)>& typical_;
  std::unordered_map<Dim, int64_t> values_;
};

/// `sum` with each term such as 64 * ((x + 15) // 16), a size that is aligned, as 4 * (x + 15).
Dim without_alignment(const Dim& sum) {
  Dim result = 0;
  for (const Dim& term : parts_of(sum, Kind::Sum)) {
    const std::span<const Dim> factors = parts_of(term, Kind::Product);
    const bool divides = factors.size() == 2 && factors[1].kind() == Kind::FloorDiv &&
                         factors[0].constant() && factors[1].operands()[1].constant() &&
                         factors[0] % factors[1].operands()[1] == 0;
    const std::span<const Dim> ratio = factors.back().operands();
    result = result + (divides ? factors[0] / ratio[1] * ratio[0] : term);
  }
  return result;
}

}  // namespace

int64_t peak_bytes(const Footprint& memory) {
  int64_t peak = 0;
  for (const Footprint::Moment& moment : memory.moments) {
    int64_t sum = 0;
    for (const size_t storage : moment.storages) sum += memory.storages[storage].most.value_or(0);
    peak = std::max(peak, sum);
  }
  return peak;
}

Dim leading_terms(const Footprint& memory, const std::function<int64_t(const Dim&)>& typical) {
  constexpr double kLeastShare = 0.02;
  if (memory.moments.empty()) return 0;
  Expansion expanded(memory, typical);
  const auto size_of = [&](const Dim& dim) { return static_cast<double>(expanded.size_of(dim)); };
  const auto total = [&](const Footprint::Moment& moment) {
    const auto holds = [&](const Dim& condition) { return size_of(condition) != 0; };
    double sum = 0;
    for (const size_t storage : moment.storages) sum += size_of(memory.storages[storage].bytes());
    return std::ranges::all_of(moment.conditions, holds) ? sum : 0;
  };
  const Footprint::Moment& peak = *std::ranges::max_element(memory.moments, {}, total);
  Shape terms;
  for (const size_t storage : peak.storages) terms.push_back(memory.storages[storage].bytes());
  Dim sum = without_alignment(expanded(terms));
  if (sum.kind() != Kind::Sum) return sum;
  Dim leading = 0;
  for (const Dim& term : sum.operands()) {
    if (std::abs(size_of(term)) >= kLeastShare * size_of(sum)) leading = leading + term;
  }
  return leading;
}

// The largest storage goes first, each into the first buffer that is free for all its life.
std::optional<std::vector<vm::Reservation>> assign_reservations(
    const Footprint& memory, const std::unordered_map<ir::Var, int32_t>& sites) {
  if (!memory.unbounded.empty()) return std::nullopt;
  const auto bytes_of = [&](size_t storage) { return memory.storages[storage].most.value_or(0); };
  // The first and the last moment of each storage.
  std::vector<std::pair<size_t, size_t>> spans(memory.storages.size(), {SIZE_MAX, 0});
  for (size_t moment = 0; moment < memory.moments.size(); ++moment) {
    for (const size_t storage : memory.moments[moment].storages)
      spans[storage] = {std::min(spans[storage].first, moment), moment};
  }
  std::vector<size_t> order(memory.storages.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](size_t i) { return std::pair(-bytes_of(i), i); });

  std::vector<vm::Reservation> buffers;
  std::vector<std::map<size_t, size_t>> bookings;  // Of each buffer: the first moment, by the last.
  for (const size_t storage : order) {
    if (memory.storages[storage].on_device()) continue;
    const std::pair<size_t, size_t> span = spans[storage];
    const auto is_free = [&](const std::map<size_t, size_t>& booked) {
      const auto next = booked.lower_bound(span.first);
      return next == booked.end() || next->second > span.second;
    };
    const size_t buffer = std::ranges::find_if(bookings, is_free) - bookings.begin();
    if (buffer == buffers.size()) {
      buffers.push_back({bytes_of(storage), {}});
      bookings.emplace_back();
    }
    buffers[buffer].sites.push_back(sites.at(memory.storages[storage].allocation));
    bookings[buffer].emplace(span.second, span.first);
  }
  return buffers;
}

}  // namespace supple::passes
