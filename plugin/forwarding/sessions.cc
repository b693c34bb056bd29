#include "plugin/forwarding/sessions.h"

#include <cstdlib>
#include <filesystem>
#include <mutex>
#include <span>
#include <sstream>
#include <stdexcept>

#include "plugin/forwarding/real.h"

namespace supple::plugin {
namespace {

const OrtEpDevice* find_device(const OrtEnv* env) {
  const OrtEpDevice* const* devices = nullptr;
  size_t count = 0;
  Ort::ThrowOnError(Ort::GetApi().GetEpDevices(env, &devices, &count));
  for (const OrtEpDevice* device : std::span(devices, count)) {
    if (std::string_view(Ort::GetApi().EpDevice_EpName(device)) == kProviderName) return device;
  }
  return nullptr;
}

/// Registers the plugin where it is not: a program may release its environment and make another.
/// Null if the program has registered it, and so chooses the sessions itself.
const OrtEpDevice* own_device(OrtEnv* env) {
  static std::mutex mutex;
  static bool has_registered = false;
  const std::lock_guard lock(mutex);
  if (const OrtEpDevice* device = find_device(env)) return has_registered ? device : nullptr;
  const std::filesystem::path plugin =
      std::filesystem::canonical(own_path()).replace_filename(SUPPLE_PLUGIN_FILE);
  Ort::ThrowOnError(
      Ort::GetApi().RegisterExecutionProviderLibrary(env, "supple_forwarding", plugin.c_str()));
  has_registered = true;
  if (const OrtEpDevice* device = find_device(env)) return device;
  throw std::runtime_error("ONNX Runtime offers the plugin no processor");
}

void add_provider(OrtSessionOptions* options, OrtEnv* env, const OrtEpDevice* device) {
  const char* given = std::getenv("SUPPLE_OPTIONS");
  std::istringstream words(given != nullptr ? given : "");
  for (std::string word; words >> word;) {
    const size_t sign = word.find('=');
    if (sign == std::string::npos)
      throw std::runtime_error("SUPPLE_OPTIONS: expected NAME=VALUE, got '" + word + "'");
    const std::string key = "supple." + word.substr(0, sign);
    Ort::ThrowOnError(Ort::GetApi().AddSessionConfigEntry(options, key.c_str(), &word[sign + 1]));
  }
  Ort::ThrowOnError(Ort::GetApi().SessionOptionsAppendExecutionProvider_V2(options, env, &device, 1,
                                                                           nullptr, nullptr, 0));
}

}  // namespace

OrtStatus* create_session(const OrtEnv* env, const OrtSessionOptions* options,
                          const std::function<OrtStatus*(const OrtSessionOptions*)>& create) {
  const Ort::Status failure(status_of([&] {
    const Ort::SessionOptions copy =
        options != nullptr ? Ort::ConstSessionOptions(options).Clone() : Ort::SessionOptions();
    // ONNX Runtime's environment is one shared object, which only its interface calls constant.
    auto* shared = const_cast<OrtEnv*>(env);
    if (const OrtEpDevice* device = own_device(shared)) add_provider(copy, shared, device);
    Ort::ThrowOnError(create(copy));
  }));
  if (failure.IsOK()) return nullptr;
  OrtStatus* status = create(options);
  // If that fails too, the fault is not Supple's.
  if (status == nullptr) say("a session runs without Supple: " + failure.GetErrorMessage());
  return status;
}

}  // namespace supple::plugin
