#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

namespace supple::vm {

/// Says where the numbers of a batch of matrices lie in a constant. Each level of an executable
/// packs its weights for its own vectors. With this, a file stores them once for all levels.
struct PackedMatrix {
  /// An index is cut into digits, the lowest first, and each moves the address by its stride.
  struct Digit {
    int64_t radix = 1;
    int64_t stride = 0;  ///< In bits.
    bool operator==(const Digit&) const = default;
  };
  struct Axis {
    int64_t size = 0;
    std::vector<Digit> digits;
    bool operator==(const Axis&) const = default;
  };
  struct Layout {
    int32_t bits = 0;  ///< Of each number: 4, 8, 16, 32 or 64.
    uint8_t bias = 0;  ///< What is added to each, modulo its range. All other bits are zeros.
    Axis batch, rows, columns;
    bool operator==(const Layout&) const = default;
  };

  int32_t constant = 0;
  int32_t matrix = 0;  ///< Constants that have the same, in any level, hold the same numbers.
  Layout layout;
};

/// Whether both have as many numbers along each axis, of as many bits.
bool are_alike(const PackedMatrix::Layout& a, const PackedMatrix::Layout& b);

/// Whether all the numbers lie within so many bytes.
bool fits(const PackedMatrix::Layout& layout, size_t bytes);

/// Fills `result` with the numbers of `source`. Throws `Error` if a layout does not fit its bytes,
/// or the other layout.
void repack(std::span<const std::byte> source, const PackedMatrix::Layout& from,
            std::span<std::byte> result, const PackedMatrix::Layout& to);

}  // namespace supple::vm
