#include "vm/memory/system_memory.h"

#include <sys/mman.h>
#include <unistd.h>

#include <cstdlib>
#include <cstring>

#include "supple/vm.h"

namespace supple::vm {
namespace {

constexpr int64_t kHugePage = int64_t{2} << 20;

int64_t page_size() { return sysconf(_SC_PAGESIZE); }

std::byte* map(int64_t bytes) {
  void* start = mmap(nullptr, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  return start == MAP_FAILED ? nullptr : static_cast<std::byte*>(start);
}

/// Maps more than `bytes` and trims both ends, since only aligned ranges get huge pages.
std::byte* map_huge(int64_t bytes) {
  std::byte* start = map(bytes + kHugePage);
  if (start == nullptr) return nullptr;
  const auto address = reinterpret_cast<int64_t>(start);
  const int64_t head = round_up(address, kHugePage) - address;
  if (head > 0) munmap(start, head);
  munmap(start + head + bytes, kHugePage - head);
  madvise(start + head, bytes, MADV_HUGEPAGE);
  return start + head;
}

}  // namespace

void refuse_allocation(int64_t bytes) {
  const std::string refusal = str("cannot allocate ", bytes, " bytes: ");
  if (bytes < 0) throw Error(refusal + "the size is negative or overflows");
  throw OutOfMemory(refusal + "out of memory");
}

MemoryBlock try_allocate_block(int64_t capacity, std::pmr::memory_resource* host) {
  if (host != nullptr) {
    try {
      return {static_cast<std::byte*>(host->allocate(capacity, kAlignment)), capacity};
    } catch (const std::bad_alloc&) {
      return {};
    }
  }
  if (capacity <= kLargestSmallBlock) {
    void* data = std::aligned_alloc(kAlignment, round_up(capacity, kAlignment));
    return {static_cast<std::byte*>(data), capacity};
  }
  if (capacity < kHugePage) return {map(capacity), capacity};
  return {map_huge(round_up(capacity, page_size())), capacity};
}

MemoryBlock allocate_block(int64_t capacity, std::pmr::memory_resource* host) {
  const MemoryBlock block = try_allocate_block(capacity, host);
  if (block.data == nullptr) refuse_allocation(capacity);
  return block;
}

void free_block(MemoryBlock block, std::pmr::memory_resource* host) {
  if (host != nullptr) {
    host->deallocate(block.data, block.capacity, kAlignment);
  } else if (block.capacity <= kLargestSmallBlock) {
    std::free(block.data);
  } else {
    munmap(block.data, block.capacity);
  }
}

void discard_pages(const std::byte* data, int64_t bytes) {
  const int64_t page = page_size();
  const auto address = static_cast<int64_t>(reinterpret_cast<uintptr_t>(data));
  const int64_t skipped = round_up(address, page) - address;
  if (bytes - skipped < page) return;
  madvise(const_cast<std::byte*>(data) + skipped, (bytes - skipped) / page * page, MADV_DONTNEED);
}

MemoryBlock allocate_guarded(int64_t bytes) {
  if (bytes < 0 || bytes > kLargestBlock) refuse_allocation(bytes);
  const int64_t usable = round_up(bytes, page_size());
  std::byte* start = map(usable + page_size());
  if (start == nullptr) refuse_allocation(bytes);
  if (mprotect(start + usable, page_size(), PROT_NONE) != 0) {
    munmap(start, usable + page_size());
    refuse_allocation(bytes);
  }
  std::memset(start, 0xFF, usable);
  return {start + usable - bytes, bytes};
}

void free_guarded(MemoryBlock block) {
  const int64_t usable = round_up(block.capacity, page_size());
  munmap(block.data + block.capacity - usable, usable + page_size());
}

}  // namespace supple::vm
