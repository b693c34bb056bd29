#include "plugin/provider/fused_node.h"

#include "plugin/provider/tensors.h"

namespace supple::plugin {
namespace {

/// As many as a VM takes. Each gets memory only once so many have met.
constexpr int kConcurrentRuns = 512;

thread_local bool is_trimming = false;

Ort::UnownedValue output_of(const Ort::KernelContext& context, size_t output,
                            std::span<const int64_t> shape) {
  return context.GetOutput(output, shape.data(), shape.size());
}

}  // namespace

FusedNode::FusedNode(const Node& node, std::shared_ptr<const Executable> executable,
                     std::optional<int64_t> seed, SessionThreads& threads)
    : OrtNodeComputeInfo{.ort_version_supported = kApiVersion},
      executable_(std::move(executable)),
      options_{.parallel_for = SessionThreads::parallel_for,
               .concurrent_runs = kConcurrentRuns,
               .seed = seed,
               .series_per_node = true},
      threads_(threads) {
  CreateState = [](OrtNodeComputeInfo*, OrtNodeComputeContext*, void** state) -> OrtStatus* {
    *state = nullptr;
    return nullptr;
  };
  Compute = [](OrtNodeComputeInfo* self, void*, OrtKernelContext* context) {
    return status_of([&] { static_cast<FusedNode*>(self)->compute(Ort::KernelContext(context)); });
  };
  ReleaseState = [](OrtNodeComputeInfo*, void*) {};

  const Signature& signature = executable_->signature();
  std::map<std::string, size_t> positions;
  for (size_t position = 0; const GraphValue& value : node.GetInputs())
    positions[value.GetName()] = position++;
  for (const Port& port : signature.inputs)
    inputs_.emplace_back(port.name, positions.at(port.name));
  for (size_t position = 0; const GraphValue& value : node.GetOutputs()) {
    const ValueType& made = signature.outputs.at(position++).type;
    const std::optional<ValueType> expected = type_of(value);
    if (!expected || made.kind != expected->kind || made.dtype != expected->dtype)
      throw InternalError(
          str("ONNX Runtime does not expect '", value.GetName(), "' to be ", to_string(made)));
  }
  // The first VM loads the native code, which belongs to making a session and may fail.
  const VM loader(executable_, options_);
}

void FusedNode::set_trimming(bool trims) { is_trimming = trims; }

void FusedNode::compute(const Ort::KernelContext& context) {
  const SessionThreads::Use use(context);
  std::call_once(made_, [&] {
    options_.threads = threads_.count();
    vm_.emplace(executable_, options_);
  });
  std::map<std::string, Value> inputs;
  for (const auto& [name, position] : inputs_)
    inputs.emplace(name, to_tensor(context.GetInput(position)));

  const auto buffer_for = [&](size_t output,
                              std::span<const int64_t> shape) -> std::optional<Tensor> {
    const DType type = executable_->signature().outputs[output].type.dtype;
    if (!is_alike(type)) return std::nullopt;
    return Tensor::borrow(type, {shape.begin(), shape.end()},
                          output_of(context, output, shape).GetTensorMutableRawData());
  };
  const std::vector<Value> outputs =
      vm_->run(inputs, {.trim = is_trimming, .buffer_for = buffer_for});
  for (size_t output = 0; output < outputs.size(); ++output) {
    const Tensor& tensor = outputs[output].tensor();
    store(tensor, output_of(context, output, tensor.shape()));
  }
}

}  // namespace supple::plugin
