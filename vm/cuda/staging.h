#pragma once

#include <array>
#include <memory>
#include <vector>

#include "vm/cuda/context.h"

namespace supple::vm::cuda {

/// Whether the device can copy the host's memory at `data` by itself.
bool is_pinned(const std::byte* data);

/// Queues copies between the device and ordinary memory of the host, for which the driver might
/// make the host wait. They pass through a ring of pinned memory, so the host fills or empties one
/// part while the device copies another, and waits only when it comes round. The context must be
/// current.
class Staging {
 public:
  Staging(const Context& context, CUstream_st* stream);

  /// `from` has been read when it returns.
  void copy_in(std::byte* to, const std::byte* from, int64_t bytes);
  /// `to` is written by the next `stream_is_idle` at the latest.
  void copy_out(const std::shared_ptr<std::byte>& to, const std::byte* from, int64_t bytes);

  /// Tells it that the stream has nothing left to do.
  void stream_is_idle();
  /// Leaves unwritten what `copy_out` has not written yet.
  void drop_deliveries();

 private:
  static constexpr int64_t kParts = 4;
  static constexpr int64_t kPartBytes = int64_t{1} << 20;

  struct Delivery {
    std::shared_ptr<std::byte> to;
    const std::byte* from;
    int64_t bytes;
  };
  struct Part {
    void deliver();

    std::shared_ptr<CUevent_st> end;  ///< Follows its copies, once the next part is in use.
    std::vector<Delivery> deliveries;
  };

  /// Room for at most a part's bytes, within the current part.
  std::byte* take(int64_t bytes);
  Part& current() { return parts_[turn_ % kParts]; }

  CUstream_st* stream_;
  std::shared_ptr<std::byte> memory_;
  std::array<Part, kParts> parts_;
  int64_t turn_ = 0;  ///< How many parts have been left since the stream was idle.
  int64_t used_ = 0;  ///< Of the current one.
};

}  // namespace supple::vm::cuda
