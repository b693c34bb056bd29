#pragma once

#include <array>
#include <atomic>
#include <bit>
#include <cstring>
#include <type_traits>
#include <vector>

#include "memory.h"
#include "ptx.h"

namespace stand_in {

template <typename T>
using Lanes = std::array<T, kLanes>;

/// Calls `visit` for the lanes of `mask`, last first: PTX promises no order, and a kernel that
/// counts on one expects the other.
template <typename Visit>
void for_lanes(Mask mask, const Visit& visit) {
  for (int lane = kLanes - 1; lane >= 0; --lane) {
    if (mask >> lane & 1) visit(lane);
  }
}

/// A block's shared memory. Between two barriers the warps run one after another, so two of them
/// race if one touches what an earlier one has written, or writes what an earlier one has read.
class SharedMemory {
 public:
  /// The address of its first byte.
  static constexpr uint64_t kStart = 1024;

  void start_block(uint64_t bytes);
  void start_warp();
  void pass_barrier();

  enum class Use : uint8_t { Read, Write, Atomic };

  template <size_t kBytes>
  std::byte* at(uint64_t address, Use use) {
    const uint64_t offset = address - kStart;
    if (offset > data_.size() || offset + kBytes > data_.size()) fail_outside(offset, kBytes);
    constexpr size_t kStep = std::min<size_t>(kBytes, 8);
    constexpr uint64_t kEachByte = 0x0101010101010101;
    for (size_t i = 0; i < kBytes && use != Use::Atomic; i += kStep) {
      uint64_t marks = 0;
      std::memcpy(&marks, &marks_[offset + i], kStep);
      const uint64_t conflicts = use == Use::Read ? kWritten : kWritten | kRead;
      if (marks & kEachByte * (conflicts << kEarlier)) fail_race(offset);
      marks |= kEachByte * (use == Use::Read ? kRead : kWritten);
      std::memcpy(&marks_[offset + i], &marks, kStep);
    }
    return &data_[offset];
  }

 private:
  /// The marks of the running warp. Those of earlier warps lie `kEarlier` bits higher.
  static constexpr uint64_t kRead = 1, kWritten = 2, kEarlier = 2;

  [[noreturn]] void fail_outside(uint64_t offset, size_t bytes) const;
  [[noreturn]] static void fail_race(uint64_t offset);

  std::vector<std::byte> data_;
  std::vector<uint8_t> marks_;
};

struct Launch {
  const Entry& entry;
  Memory& memory;
  std::array<uint32_t, 3> grid, block;
  uint64_t dynamic_bytes;
  std::vector<uint64_t> parameters;
};

/// How often a warp has run `mma`.
inline std::atomic<int64_t> matrix_products;

/// Runs all the blocks of a launch.
void run(const Launch& launch);

/// A cp.async that has not been waited for.
struct PendingCopy {
  int lane;
  uint32_t group;
  uint64_t destination;
  size_t bytes;
  std::array<std::byte, 16> data;
};

struct Warp {
  /// Lanes that are at one instruction.
  struct Path {
    size_t next;
    Mask lanes;
    bool waits = false;
  };

  /// The type of the cells that hold a `T`.
  template <typename T>
  using Cell = std::conditional_t<sizeof(T) >= 4, T, uint32_t>;

  template <typename T>
  Lanes<Cell<T>>& cells(Operand operand) {
    return *reinterpret_cast<Lanes<Cell<T>>*>(registers +
                                              (sizeof(T) == 8 ? operand.wide : operand.narrow));
  }

  /// The cells of a register of any width.
  Lanes<uint64_t> read(Operand operand);
  void write(Operand operand, const Lanes<uint64_t>& values, Mask mask);

  const Launch& launch;
  SharedMemory& shared;
  std::byte* registers;
  std::vector<std::byte> local = {};
  std::vector<Path> paths = {};
  Mask present = 0;  ///< The lanes that the block has.
  std::vector<PendingCopy> copies = {};
  Lanes<uint32_t> committed_groups = {};
};

}  // namespace stand_in
