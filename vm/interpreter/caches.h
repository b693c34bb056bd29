#pragma once

#include <forward_list>
#include <optional>
#include <span>
#include <vector>

#include "format/program.h"
#include "vm/memory/heap.h"

namespace supple::vm {

/// The bytes that a run has overwritten in place, as they were. Each entry is whole before it is
/// listed, so a child that is forked during a run can take that run back too.
class UndoLog {
 public:
  /// Saves `rows` runs of `bytes`, which lie `stride` apart.
  void save(std::byte* start, int64_t rows, int64_t bytes, int64_t stride);
  void roll_back();
  void commit() { entries_.clear(); }

 private:
  struct Entry {
    std::byte* start;
    int64_t bytes, stride;
    std::vector<std::byte> saved;
  };

  std::forward_list<Entry> entries_;  ///< The latest first.
};

/// How a cache lies in its memory, in positions along its axis.
struct CacheLayout {
  int64_t room = 0;    ///< Those beyond its length are not part of it.
  int64_t filled = 0;  ///< It holds only zeros from here on.
};

/// What the host knows about one of the program's caches, for one run.
struct CacheUse {
  /// The present stays in the VM, and becomes this very past. So it may have room to grow.
  bool stays = false;
  /// The past is the VM's own state, and lies as `layout` says.
  bool is_state = false;
  /// The caller's memory for the present, if any, and whether the past starts there too.
  std::span<std::byte> buffer = {};
  bool shares_buffer = false;
  std::optional<int> buffer_device = {};
  UndoLog* undo = nullptr;  ///< For the host's memory. A device keeps a log of its own.
  /// Afterwards, that of the present.
  CacheLayout layout = {};
};

/// Carries out `Builtin::WriteCache`, in the memory that has the new positions.
Register write_cache(Heap& heap, const Cache& cache, CacheUse& use,
                     std::span<const Register> operands, int64_t length);

}  // namespace supple::vm
