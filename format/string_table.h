#pragma once

#include <cstdint>
#include <memory_resource>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace supple::vm {

/// Numbers distinct strings in the order in which they come. The empty string is always number 0.
/// It is a hash table with linear probing, over offsets and bytes, and files hold it as it is.
struct StringTable {
  StringTable() : StringTable(0, std::pmr::new_delete_resource()) {}
  StringTable(uint64_t seed, std::pmr::memory_resource* memory)
      : seed(seed), bytes(memory), ends(1, 0, memory), slots(memory) {}

  int64_t size() const { return std::ssize(ends); }
  /// Valid until the next `add`.
  std::string_view operator[](int64_t number) const {
    return {bytes.data() + (number > 0 ? ends[number - 1] : 0), bytes.data() + ends[number]};
  }

  std::optional<int64_t> find(std::string_view text) const;
  /// The number of `text`, which is a new one unless the table has it.
  int64_t add(std::string_view text);

  /// Whether a table that was read from a file is safe to use.
  bool is_sound() const;

  uint64_t seed;
  std::pmr::string bytes;
  std::pmr::vector<int64_t> ends;
  /// A power of two of them, at most half in use. Each has the number of a string, or 0.
  std::pmr::vector<uint32_t> slots;
};

}  // namespace supple::vm
