#pragma once

// Neither library links ONNX Runtime. Each is given its table of functions.
#define ORT_API_MANUAL_INIT
#include <onnxruntime_cxx_api.h>

#include <cstdint>
#include <exception>
#include <sstream>
#include <string>

/// What the provider and the forwarding library share.
namespace supple::plugin {

inline constexpr const char* kProviderName = "SuppleExecutionProvider";

/// The oldest interface that serves: that of 1.24, which tells an unknown rank from a scalar.
inline constexpr uint32_t kApiVersion = 24;

/// The newest interface that a release has: 24 for "1.24.2".
inline uint32_t api_version(const OrtApiBase& base) {
  std::istringstream text(base.GetVersionString());
  uint32_t major = 0, minor = 0;
  char dot = 0;
  text >> major >> dot >> minor;
  return major > 1 ? UINT32_MAX : minor;
}

inline std::string too_old(const OrtApiBase& base) {
  return "Supple needs ONNX Runtime 1." + std::to_string(kApiVersion) + " or later, and this is " +
         base.GetVersionString();
}

/// Calls `work`, and gives what it throws as ONNX Runtime's status.
OrtStatus* status_of(const auto& work) noexcept {
  try {
    work();
    return nullptr;
  } catch (const Ort::Exception& error) {
    return Ort::GetApi().CreateStatus(error.GetOrtErrorCode(), error.what());
  } catch (const std::exception& error) {
    return Ort::GetApi().CreateStatus(ORT_FAIL, error.what());
  }
}

}  // namespace supple::plugin
