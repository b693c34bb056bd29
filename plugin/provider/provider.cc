#include "plugin/provider/provider.h"

#include <algorithm>
#include <future>

#include "plugin/provider/serialize.h"

namespace supple::plugin {
namespace {

/// The first release that passes a fused node the values which only a body reads.
constexpr uint32_t kFirstToPassCaptures = 27;

/// Older releases give the fused nodes of two graphs the same names, and then refuse the session.
constexpr uint32_t kFirstToFuseInBodies = 25;

/// The compiler's limits on nesting assume the stack of a main thread, and Java, C# and Go give
/// their threads far less. A new thread has the system's default.
auto on_own_stack(const auto& work) { return std::async(std::launch::async, work).get(); }

}  // namespace

Provider::Provider(const OrtSessionOptions* session, const OrtLogger* logger, uint32_t release)
    : OrtEp{.ort_version_supported = kApiVersion},
      settings_(session),
      log_(logger),
      host_{release >= kFirstToPassCaptures, GivenWeights(session)},
      fuses_once_(release < kFirstToFuseInBodies) {
  GetName = [](const OrtEp*) noexcept { return kProviderName; };
  GetCapability = [](OrtEp* self, const OrtGraph* graph, OrtEpGraphSupportInfo* claims) noexcept {
    return status_of([&] { static_cast<Provider*>(self)->claim(Ort::ConstGraph(graph), claims); });
  };
  Compile = [](OrtEp* self, const OrtGraph** graphs, const OrtNode** fused, size_t count,
               OrtNodeComputeInfo** results, OrtNode**) noexcept {
    return status_of([&] {
      std::vector<std::unique_ptr<FusedNode>> nodes(count);
      for (size_t i = 0; i < count; ++i)
        nodes[i] =
            static_cast<Provider*>(self)->compile(Ort::ConstGraph(graphs[i]), Node(fused[i]));
      for (size_t i = 0; i < count; ++i) results[i] = nodes[i].release();
    });
  };
  ReleaseNodeComputeInfos = [](OrtEp*, OrtNodeComputeInfo** nodes, size_t count) noexcept {
    for (size_t i = 0; i < count; ++i) delete static_cast<FusedNode*>(nodes[i]);
  };
  OnRunStart = [](OrtEp*, const OrtRunOptions* run) noexcept -> OrtStatus* {
    const char* shrinks =
        Ort::GetApi().GetRunConfigEntry(run, "memory.enable_memory_arena_shrinkage");
    FusedNode::set_trimming(shrinks != nullptr && *shrinks != '\0');
    return nullptr;
  };
}

void Provider::claim(const Ort::ConstGraph& graph, OrtEpGraphSupportInfo* claims) {
  const bool is_main = graph.GetParentNode() == nullptr;
  if (fuses_once_ ? !is_main || compiled_ > 0 : waits_for_parent(graph, host_)) return;
  surroundings_ = Surroundings(graph);
  is_main_ = is_main;
  const Partition found = partition(graph, host_, [&](const Group& group) {
    SerializedModel model = serialize(graph, group, surroundings_);
    CompileOptions options = settings_.options_for(group, surroundings_);
    options.initializers = std::move(model.initializers);
    try {
      return on_own_stack([&] { return refused_nodes(model.bytes, options); });
    } catch (const Error& error) {
      log_.warning(str("leaves ", group.nodes.size(), " nodes to ONNX Runtime: ", error.what()));
      throw;
    }
  });
  surroundings_.is_split = found.groups.size() > 1 || !found.refusals.empty();

  size_t claimed = 0;
  const OrtNodeFusionOptions fusion = {.ort_version_supported = kApiVersion,
                                       .drop_constant_initializers = true};
  for (const Group& group : found.groups) {
    const std::vector<const OrtNode*> nodes(group.nodes.begin(), group.nodes.end());
    Ort::ThrowOnError(Ort::GetEpApi().EpGraphSupportInfo_AddNodesToFuse(claims, nodes.data(),
                                                                        nodes.size(), &fusion));
    claimed += nodes.size();
  }
  for (const std::string& reason : std::set(found.refusals.begin(), found.refusals.end()))
    log_.info("leaves " + reason);
  log_.info(str("takes ", claimed, " of the ", graph.GetNodes().size(), " nodes of graph '",
                graph.GetName(), "', in ", found.groups.size(),
                found.groups.size() == 1 ? " group" : " groups"));
}

std::unique_ptr<FusedNode> Provider::compile(const Ort::ConstGraph& graph, const Node& fused) {
  // Only from here does an error reach the user.
  if (is_main_) settings_.check_names(surroundings_);
  Group group{
      .nodes = graph.GetNodes(), .inputs = fused.GetInputs(), .outputs = fused.GetOutputs()};
  std::erase_if(group.inputs,
                [](const GraphValue& value) { return value.IsConstantInitializer(); });
  SerializedModel model = serialize(graph, group, surroundings_);
  CompileOptions options = settings_.options_for(group, surroundings_);
  options.initializers = std::move(model.initializers);
  if (!options.dump.empty()) options.dump /= str("group", compiled_);
  ++compiled_;
  if (settings_.options().skip_padding && !options.skip_padding)
    log_.warning("computes the padding of values that other nodes go on to read");

  const CacheLog log = [&](CacheEvent event, const std::string& message) {
    event == CacheEvent::Warning ? log_.warning(message) : log_.info(message);
  };
  // Weights that the program has supplied may be decrypted ones, so they count as on no disk.
  std::filesystem::path origin = graph.GetModelPath();
  const auto is_supplied = [&](const auto& each) { return host_.weights.is_external(each.first); };
  if (host_.weights.has_file_of(origin) || std::ranges::any_of(options.initializers, is_supplied))
    origin.clear();

  auto executable =
      on_own_stack([&] { return compile_onnx_cached(model.bytes, options, log, origin); });
  return std::make_unique<FusedNode>(fused, std::move(executable), settings_.seed(), threads_);
}

}  // namespace supple::plugin
