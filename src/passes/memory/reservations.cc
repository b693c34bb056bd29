// Shares reserved buffers among storages: the largest storage first, each into the first buffer
// that is free for all its life.

#include <algorithm>
#include <cstdint>
#include <map>
#include <numeric>
#include <utility>

#include "passes/memory/footprint.h"

namespace supple::passes {

std::optional<std::vector<vm::Room>> assign_reservations(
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

  std::vector<vm::Room> buffers;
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
