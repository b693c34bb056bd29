#pragma once

#include <span>
#include <vector>

#include "vm/memory/heap.h"

namespace supple::vm {

/// A copy of `rows` of `width` bytes, which lie a pitch apart at each end.
struct RowCopy {
  std::byte* to;
  const std::byte* from;  ///< Null stands for zeros.
  int64_t rows, width, to_pitch, from_pitch;
  bool is_undone_on_failure = false;
};

namespace cuda {

/// Copies rows within a device, by an entry of the VM's own: the driver's call may refuse a pitch
/// that it has not chosen. It keeps what a run has overwritten until that has succeeded.
class RowCopier {
 public:
  /// The entry, which is appended to a program's PTX.
  static const char* const kPtx;

  RowCopier(Device& device, Heap& heap) : device_(device), heap_(heap), saved_(heap) {}

  /// Queues `copies` as one launch. None may be empty, or write what another touches.
  void copy(std::span<const RowCopy> copies);
  /// Queues the copies that restore what was overwritten.
  void roll_back();
  void commit();

 private:
  /// A copy as the entry takes it.
  struct Piece;

  Piece prepare(const RowCopy& copy);
  void launch(std::span<const Piece> pieces);

  Device& device_;
  Heap& heap_;
  HeldList saved_;
  std::vector<RowCopy> undoing_;  ///< The latest last.
};

}  // namespace cuda
}  // namespace supple::vm
