#include "plugin/provider/given_weights.h"

#include <algorithm>

#include "supple/compiler.h"

namespace supple::plugin {
namespace {

/// ONNX Runtime takes only tensors that do not own their memory.
Ort::Value placeholder() {
  static float element = 0;
  const Ort::MemoryInfo memory = Ort::MemoryInfo::CreateCpu(OrtDeviceAllocator, OrtMemTypeDefault);
  return Ort::Value::CreateTensor(memory, &element, 1, nullptr, 0);
}

bool is_refused(OrtStatus* status) { return !Ort::Status(status).IsOK(); }

}  // namespace

GivenWeights::GivenWeights(const OrtSessionOptions* session)
    : given_(Ort::ConstSessionOptions(session).Clone()), tried_(given_.Clone()) {}

bool GivenWeights::is_shared(const std::string& initializer) {
  const auto [entry, is_new] = shared_.try_emplace(initializer);
  if (is_new)
    entry->second =
        is_refused(Ort::GetApi().AddInitializer(tried_, initializer.c_str(), placeholder()));
  return entry->second;
}

bool GivenWeights::is_external(const std::string& initializer) const {
  const Ort::Value value = placeholder();
  const char* name = initializer.c_str();
  const OrtValue* content = value;
  return is_refused(Ort::GetApi().AddExternalInitializers(given_.Clone(), &name, &content, 1));
}

bool GivenWeights::has_file_of(const std::filesystem::path& model) const {
  const Ort::SessionOptions options = given_.Clone();
  return std::ranges::any_of(external_data_locations(model), [&](const std::string& location) {
    char byte = 0;
    char* content = &byte;
    const char* name = location.c_str();
    const size_t length = 1;
    return is_refused(Ort::GetApi().AddExternalInitializersFromFilesInMemory(options, &name,
                                                                             &content, &length, 1));
  });
}

}  // namespace supple::plugin
