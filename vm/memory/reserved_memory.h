#pragma once

#include <cstdint>
#include <vector>

#include "format/program.h"
#include "vm/memory/heap.h"

namespace supple::vm {

/// The memory that a VM has reserved for a program's intermediate tensors. What it is given must
/// outlive it, and it must outlive the storages that it makes.
class ReservedMemory {
 public:
  /// Takes the memory and touches it, so that no run waits for the system. Throws `Error` if the
  /// program's peak has no bound.
  ReservedMemory(const Program& program, Heap& heap);
  ReservedMemory(const ReservedMemory&) = delete;
  ReservedMemory& operator=(const ReservedMemory&) = delete;
  ~ReservedMemory();

  /// Storage for the allocation at `site`. It has no owner if no free reservation fits that.
  Register make_storage(int32_t site, int64_t bytes);

 private:
  struct Place {
    int64_t offset, bytes;
    bool is_taken = false;
  };

  Heap& heap_;
  MemoryBlock block_;
  std::vector<Place> places_;
  std::vector<Place*> place_of_site_;
};

}  // namespace supple::vm
