#pragma once

#include <cstddef>
#include <cstdint>
#include <memory_resource>

/// Memory straight from the system. All of it is thread-safe, and failures throw `Error`.
namespace supple::vm {

inline constexpr int64_t kAlignment = 64;
/// Kernels may read this far past the end of storage.
inline constexpr int64_t kPadding = 64;
/// Larger blocks are mappings of their own.
inline constexpr int64_t kLargestSmallBlock = int64_t{128} << 10;
/// More than any address space holds, and far from overflowing.
inline constexpr int64_t kLargestBlock = int64_t{1} << 48;

struct MemoryBlock {
  std::byte* data = nullptr;
  int64_t capacity = 0;
};

constexpr int64_t round_up(int64_t size, int64_t unit) { return (size + unit - 1) / unit * unit; }

[[noreturn]] void refuse_allocation(int64_t bytes);

/// `bytes` with room for the padding. Refuses a size that cannot be allocated.
inline int64_t padded(int64_t bytes) {
  if (bytes < 0 || bytes > kLargestBlock) refuse_allocation(bytes);
  return bytes + kPadding;
}

/// A block aligned to `kAlignment`, or one without data if there is no memory. It comes from `host`
/// in place of the system, unless that is null.
MemoryBlock try_allocate_block(int64_t capacity, std::pmr::memory_resource* host = nullptr);
MemoryBlock allocate_block(int64_t capacity, std::pmr::memory_resource* host = nullptr);
void free_block(MemoryBlock block, std::pmr::memory_resource* host = nullptr);

/// Gives back the whole pages among bytes whose content is no longer needed. They stay readable.
void discard_pages(const std::byte* data, int64_t bytes);

/// Exactly `bytes` of 0xFF, which end where an inaccessible page starts.
MemoryBlock allocate_guarded(int64_t bytes);
void free_guarded(MemoryBlock block);

}  // namespace supple::vm
