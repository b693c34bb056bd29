#include "format/string_table.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <algorithm>
#include <bit>

#include "supple/error.h"

namespace supple::vm {
namespace {

constexpr size_t kFewestSlots = 16;

/// The slot that has `text`, or else the free one that would.
size_t slot_for(const StringTable& table, std::string_view text) {
  const size_t mask = table.slots.size() - 1;
  size_t slot = XXH3_64bits_withSeed(text.data(), text.size(), table.seed) & mask;
  while (table.slots[slot] != 0 && table[table.slots[slot]] != text) slot = (slot + 1) & mask;
  return slot;
}

void grow(StringTable& table) {
  if (table.slots.size() > UINT32_MAX) throw Error("there are more than 2^31 distinct strings");
  table.slots.assign(std::max(kFewestSlots, 2 * table.slots.size()), 0);
  for (uint32_t number = 1; number < table.size(); ++number)
    table.slots[slot_for(table, table[number])] = number;
}

}  // namespace

std::optional<int64_t> StringTable::find(std::string_view text) const {
  if (text.empty()) return 0;
  const uint32_t number = slots.empty() ? 0 : slots[slot_for(*this, text)];
  return number != 0 ? std::optional<int64_t>(number) : std::nullopt;
}

int64_t StringTable::add(std::string_view text) {
  if (text.empty()) return 0;
  if (2 * ends.size() > slots.size()) grow(*this);
  uint32_t& number = slots[slot_for(*this, text)];
  if (number == 0) {
    bytes += text;
    ends.push_back(std::ssize(bytes));
    number = size() - 1;
  }
  return number;
}

bool StringTable::is_sound() const {
  return !ends.empty() && ends.front() == 0 && std::ranges::is_sorted(ends) &&
         ends.back() == std::ssize(bytes) && std::has_single_bit(slots.size()) &&
         std::ranges::min(slots) == 0 && std::ranges::max(slots) < size();
}

}  // namespace supple::vm
