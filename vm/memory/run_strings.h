#pragma once

#include <memory_resource>
#include <optional>
#include <string_view>

#include "format/string_table.h"
#include "vm/memory/memory_pool.h"

namespace supple::vm {

/// The strings of one run. A tensor holds their numbers, which only equal strings share, so kernels
/// move and compare them as integers. The program's own strings keep the numbers that the compiler
/// gave them. Any others get the next ones, and take pooled memory until `clear`.
class RunStrings : private std::pmr::memory_resource {
 public:
  explicit RunStrings(MemoryPool& memory) : memory_(memory) {}

  /// `known` must outlive this.
  void start_from(const StringTable& known) { known_ = &known; }

  int64_t number_of(std::string_view text);
  /// Valid until the next `number_of`.
  std::string_view text_of(int64_t number) const;

  void clear() { added_.reset(); }

 private:
  void* do_allocate(size_t bytes, size_t alignment) override;
  void do_deallocate(void* data, size_t bytes, size_t alignment) override;
  bool do_is_equal(const memory_resource& other) const noexcept override { return this == &other; }

  MemoryPool& memory_;
  const StringTable* known_ = nullptr;
  std::optional<StringTable> added_;
};

}  // namespace supple::vm
