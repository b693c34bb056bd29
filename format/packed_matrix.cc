#include "format/packed_matrix.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>

#include "supple/error.h"

namespace supple::vm {
namespace {

using Layout = PackedMatrix::Layout;

/// For the batch, the rows and the columns: how many bits each index moves the address.
using Offsets = std::array<std::vector<int64_t>, 3>;

void require(bool fits) {
  if (!fits) throw Error("the file is damaged: a packed matrix does not fit its constant");
}

Offsets offsets_of(const Layout& layout, int64_t bytes) {
  const int64_t bits = layout.bits;
  require(bits >= 4 && bits <= 64 && std::has_single_bit(static_cast<uint64_t>(bits)));
  int64_t room = 8 * bytes / bits;  // For the numbers of the remaining axes.
  int64_t furthest = 0;
  Offsets all;
  auto* offsets = all.begin();
  for (const PackedMatrix::Axis* axis : {&layout.batch, &layout.rows, &layout.columns}) {
    require(axis->size > 0 && axis->size <= room);
    room /= axis->size;
    *offsets = {0};
    for (const auto [radix, stride] : axis->digits) {
      require(radix > 0 && stride >= 0 && stride <= 8 * bytes && stride % bits == 0);
      const int64_t lower = std::ssize(*offsets);
      for (int64_t i = lower; i < axis->size && i / lower < radix; ++i) {
        offsets->push_back((*offsets)[i - lower] + stride);
        require(offsets->back() < 8 * bytes);
      }
    }
    require(std::ssize(*offsets) == axis->size);
    furthest += std::ranges::max(*offsets++);
  }
  require(furthest + bits <= 8 * bytes);
  return all;
}

/// Whether each `count` rows fill an aligned word of `bits` alike in both, so they can move as one.
bool move_together(const Offsets& from, const Offsets& to, size_t count, int64_t bits) {
  const auto is_aligned = [&](int64_t offset) { return offset % bits == 0; };
  for (const Offsets* each : {&from, &to}) {
    if (!std::ranges::all_of((*each)[0], is_aligned) ||
        !std::ranges::all_of((*each)[2], is_aligned))
      return false;
  }
  for (size_t row = 0; row < from[1].size(); ++row) {
    const size_t first = row - row % count;
    const int64_t within = from[1][row] - from[1][first];
    if (!is_aligned(from[1][first]) || !is_aligned(to[1][first]) || within < 0 || within >= bits ||
        within != to[1][row] - to[1][first]) {
      return false;
    }
  }
  return from[1].size() % count == 0;
}

/// Calls `move` with both addresses of each `step`-th row's numbers, a panel of columns at a time.
void for_each_number(const Offsets& from, const Offsets& to, size_t step, const auto& move) {
  constexpr size_t kWidestPanel = 32;
  const size_t columns = from[2].size();
  const int64_t* const read = from[2].data();
  const int64_t* const write = to[2].data();
  for (size_t item = 0; item < from[0].size(); ++item) {
    for (size_t first = 0; first < columns; first += kWidestPanel) {
      const size_t end = std::min(first + kWidestPanel, columns);
      for (size_t row = 0; row < from[1].size(); row += step) {
        const uint64_t source = from[0][item] + from[1][row];
        const uint64_t result = to[0][item] + to[1][row];
        for (size_t column = first; column < end; ++column)
          move(source + read[column], result + write[column]);
      }
    }
  }
}

}  // namespace

bool are_alike(const Layout& a, const Layout& b) {
  return a.bits == b.bits && a.batch.size == b.batch.size && a.rows.size == b.rows.size &&
         a.columns.size == b.columns.size;
}

bool fits(const Layout& layout, size_t bytes) try {
  offsets_of(layout, static_cast<int64_t>(bytes));
  return true;
} catch (const Error&) {
  return false;
}

void repack(std::span<const std::byte> source, const Layout& from, std::span<std::byte> result,
            const Layout& to) {
  require(are_alike(from, to));
  const Offsets reads = offsets_of(from, std::ssize(source));
  const Offsets writes = offsets_of(to, std::ssize(result));
  const auto bias = static_cast<uint8_t>(to.bias - from.bias);
  constexpr int kWordBits = 32;
  const size_t in_word = std::max(kWordBits / from.bits, 1);
  const size_t step = bias == 0 && move_together(reads, writes, in_word, kWordBits) ? in_word : 1;

  std::ranges::fill(result, std::byte{0});
  const auto* const in = reinterpret_cast<const uint8_t*>(source.data());
  auto* const out = reinterpret_cast<uint8_t*>(result.data());
  const auto move_all = [&]<typename Number>(Number added) {
    for_each_number(reads, writes, step, [=](uint64_t read, uint64_t write) {
      Number number = 0;
      std::memcpy(&number, in + read / 8, sizeof number);
      number += added;
      std::memcpy(out + write / 8, &number, sizeof number);
    });
  };
  switch (from.bits * step) {
    case 4:
      return for_each_number(reads, writes, step, [=](uint64_t read, uint64_t write) {
        out[write / 8] |= (((in[read / 8] >> read % 8) + bias) & 0xf) << write % 8;
      });
    case 8:
      return move_all(bias);
    case 16:
      return move_all(uint16_t{bias});
    case 32:
      return move_all(uint32_t{bias});
    default:
      return move_all(uint64_t{bias});
  }
}

}  // namespace supple::vm
