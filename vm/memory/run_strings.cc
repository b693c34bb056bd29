#include "vm/memory/run_strings.h"

#include <new>
#include <random>

#include "vm/failure.h"

namespace supple::vm {

int64_t RunStrings::number_of(std::string_view text) {
  if (const std::optional<int64_t> number = known_->find(text)) return *number;
  // With a seed that nobody knows, no request can be made of strings that collide.
  static const uint64_t seed = std::random_device()();
  if (!added_) added_.emplace(seed, static_cast<memory_resource*>(this));
  return known_->size() - 1 + added_->add(text);
}

std::string_view RunStrings::text_of(int64_t number) const {
  if (number >= 0 && number < known_->size()) return (*known_)[number];
  const int64_t own = number - (known_->size() - 1);
  if (!added_ || own < 0 || own >= added_->size()) fail_internally("a string's number is unknown");
  return (*added_)[own];
}

/// The pool wants a block back with its capacity, so that is kept in front of the data.
void* RunStrings::do_allocate(size_t bytes, size_t /*alignment*/) {
  const MemoryBlock block = memory_.allocate(kAlignment + static_cast<int64_t>(bytes));
  new (block.data) MemoryBlock(block);
  return block.data + kAlignment;
}

void RunStrings::do_deallocate(void* data, size_t /*bytes*/, size_t /*alignment*/) {
  memory_.release(*reinterpret_cast<MemoryBlock*>(static_cast<std::byte*>(data) - kAlignment));
}

}  // namespace supple::vm
