#include "vm/memory/rooms.h"

#include <algorithm>
#include <cstddef>

#include "supple/error.h"

namespace supple::vm {

Rooms::Rooms(const Program& program, Heap& heap)
    : heap_(heap), place_of_site_(program.sites.size()) {
  if (!program.rooms) {
    throw Error(
        "cannot reserve memory: the model's peak has no bound. Compile it with bounds on all dims; "
        "`supple inspect` says what is missing");
  }
  int64_t total = 0;
  places_.reserve(program.rooms->size());
  for (const auto& [bytes, sites] : *program.rooms) {
    Place& place = places_.emplace_back(Place{total, bytes});
    total = round_up(padded(total) + padded(bytes), kAlignment);
    for (const int32_t site : sites) place_of_site_[site] = &place;
  }
  block_ = heap.memory().allocate(padded(total));
  std::fill_n(block_.data, total, std::byte{0});
}

Rooms::~Rooms() { heap_.memory().discard(block_); }

Register Rooms::make_storage(int32_t site, int64_t bytes) {
  Place* place = place_of_site_[site];
  if (place == nullptr || place->is_taken || bytes < 0 || bytes > place->bytes) return {};
  return heap_.occupy(block_.data + place->offset, bytes, place->is_taken);
}

}  // namespace supple::vm
