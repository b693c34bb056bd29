#pragma once

#include "plugin/provider/fused_node.h"
#include "plugin/provider/log.h"
#include "plugin/provider/partition.h"
#include "plugin/provider/settings.h"

namespace supple::plugin {

/// Supple within one session. ONNX Runtime offers it each graph, bodies first, replaces each group
/// that it claims by one node, and has it compile those before it offers the next graph.
class Provider : public OrtEp {
 public:
  /// `release` is ONNX Runtime's, as `api_version` gives it. Throws `Error` for a wrong option.
  Provider(const OrtSessionOptions* session, const OrtLogger* logger, uint32_t release);

 private:
  void claim(const Ort::ConstGraph& graph, OrtEpGraphSupportInfo* claims);
  std::unique_ptr<FusedNode> compile(const Ort::ConstGraph& graph, const Node& fused);

  Settings settings_;
  Log log_;
  Host host_;
  bool fuses_once_;
  SessionThreads threads_;
  Surroundings surroundings_;  ///< Of the graph that was offered last.
  bool is_main_ = false;
  int compiled_ = 0;
};

}  // namespace supple::plugin
