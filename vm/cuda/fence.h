#pragma once

#include <map>
#include <memory>

#include "vm/cuda/context.h"

namespace supple::vm::cuda {

/// Whether work for `stream` would go into a CUDA graph that is being captured, or spoil one: the
/// default stream is unusable during the capture of any blocking stream. Its context must be
/// current.
bool is_captured(CUstream_st* stream);

/// Places in some streams, for the host to wait for. Their context must be current.
class Fence {
 public:
  /// Takes in all that `stream` has been given so far, unless it `is_captured`. That of the default
  /// stream includes the work of the blocking ones.
  bool add(const Context& context, CUstream_st* stream);
  void wait() const;

 private:
  std::map<CUstream_st*, std::shared_ptr<CUevent_st>> events_;
};

}  // namespace supple::vm::cuda
