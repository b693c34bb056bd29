#pragma once

#include <functional>
#include <mutex>

#include "plugin/ort.h"

namespace supple::plugin {

/// A session's threads. Kernels run on them, so the process has no second pool, and the session's
/// options for their number, affinity and spinning hold for Supple too.
class SessionThreads {
 public:
  /// Makes a run of ONNX Runtime the current one of this thread, until the end of a scope.
  class Use {
   public:
    explicit Use(const Ort::KernelContext& context);
    Use(const Use&) = delete;
    Use& operator=(const Use&) = delete;
    ~Use();
  };

  // These two need a current run.

  /// A `ParallelFor` for the VM.
  static void parallel_for(int count, const std::function<void(int)>& task);
  /// How many there are. It decides only how finely work is cut.
  int count();

 private:
  std::once_flag counted_;
  int count_ = 1;
};

}  // namespace supple::plugin
