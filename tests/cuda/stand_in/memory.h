#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <vector>

namespace stand_in {

/// Fresh memory is filled with this, which is NaN in every float type and -1 in integers.
constexpr auto kPoison = std::byte{0xff};

/// The global memory of one device. Its addresses are not canonical, so a host that touches one
/// crashes, and none is given twice.
class Memory {
 public:
  /// One allocation.
  struct Range {
    uint64_t address = 0, bytes = 0;
    std::byte* data = nullptr;

    bool holds(uint64_t start, uint64_t size) const {
      return start - address <= bytes && size <= bytes - (start - address);
    }
  };

  uint64_t allocate(uint64_t bytes);
  void free(uint64_t address);
  /// The allocation that holds these bytes. There must be one.
  Range range_of(uint64_t address, uint64_t bytes);
  std::byte* at(uint64_t address, uint64_t bytes);

  uint64_t used = 0;
  int64_t stored = 0;  ///< The bytes that the running kernel has written.
  uint64_t capacity = uint64_t{16} << 30;

 private:
  std::map<uint64_t, std::vector<std::byte>> allocations_;
};

}  // namespace stand_in
