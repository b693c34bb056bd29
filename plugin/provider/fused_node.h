#pragma once

#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "plugin/provider/graph.h"
#include "plugin/provider/threads.h"
#include "supple/vm.h"

namespace supple::plugin {

/// Runs the node that ONNX Runtime has put in place of a group. Several threads may at once.
class FusedNode : public OrtNodeComputeInfo {
 public:
  /// `executable` has the outputs of `node`, in their order. `threads` must outlive this.
  FusedNode(const Node& node, std::shared_ptr<const Executable> executable,
            std::optional<int64_t> seed, SessionThreads& threads);

  /// Whether the runs of this thread give back their memory when they end.
  static void set_trimming(bool trims);

 private:
  void compute(const Ort::KernelContext& context);

  std::shared_ptr<const Executable> executable_;
  VMOptions options_;
  SessionThreads& threads_;
  std::vector<std::pair<std::string, size_t>> inputs_;  ///< With their positions in the node.
  std::once_flag made_;
  std::optional<VM> vm_;  ///< Only a run can count the threads, so the first makes it.
};

}  // namespace supple::plugin
