#include "vm/memory/reserved_memory.h"

#include <algorithm>
#include <cstddef>

#include "supple/error.h"

namespace supple::vm {

ReservedMemory::ReservedMemory(const Program& program, Heap& heap)
    : heap_(heap), place_of_site_(program.sites.size()) {
  if (!program.reservations) {
    throw Error(
        "cannot reserve memory: the model's peak has no bound. Compile it with bounds on all dims; "
        "`supple inspect` says what is missing");
  }
  int64_t total = 0;
  places_.reserve(program.reservations->size());
  for (const auto& [bytes, sites] : *program.reservations) {
    Place& place = places_.emplace_back(Place{total, bytes});
    total = round_up(padded(total) + padded(bytes), kAlignment);
    for (const int32_t site : sites) place_of_site_[site] = &place;
  }
  block_ = heap.memory().allocate_lasting(padded(total));
  std::fill_n(block_.data, total, std::byte{0});
}

ReservedMemory::~ReservedMemory() { heap_.memory().discard(block_); }

Register ReservedMemory::make_storage(int32_t site, int64_t bytes) {
  Place* place = place_of_site_[site];
  if (place == nullptr || place->is_taken || bytes < 0 || bytes > place->bytes) return {};
  return heap_.occupy(block_.data + place->offset, bytes, place->is_taken);
}

}  // namespace supple::vm
