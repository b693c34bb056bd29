// The two functions by which ONNX Runtime loads a plugin.

#include <span>

#include "plugin/provider/provider.h"
#include "supple/export.h"

namespace supple::plugin {
namespace {

/// Offers Supple for the processor. It uses ONNX Runtime's own memory, so it has no allocator.
class Factory : public OrtEpFactory {
 public:
  explicit Factory(uint32_t release)
      : OrtEpFactory{.ort_version_supported = kApiVersion}, release_(release) {
    GetName = [](const OrtEpFactory*) noexcept { return kProviderName; };
    GetVendor = [](const OrtEpFactory*) noexcept { return "Supple"; };
    GetVendorId = [](const OrtEpFactory*) noexcept { return uint32_t{0}; };
    GetVersion = [](const OrtEpFactory*) noexcept { return SUPPLE_VERSION; };
    IsStreamAware = [](const OrtEpFactory*) noexcept { return false; };
    GetSupportedDevices = offer;
    CreateEp = [](OrtEpFactory* self, const OrtHardwareDevice* const*,
                  const OrtKeyValuePairs* const*, size_t, const OrtSessionOptions* session,
                  const OrtLogger* logger, OrtEp** made) noexcept {
      return status_of([&] {
        *made = std::make_unique<Provider>(session, logger, static_cast<Factory*>(self)->release_)
                    .release();
      });
    };
    ReleaseEp = [](OrtEpFactory*, OrtEp* provider) noexcept {
      delete static_cast<Provider*>(provider);
    };
    CreateAllocator = [](OrtEpFactory*, const OrtMemoryInfo*, const OrtKeyValuePairs*,
                         OrtAllocator** made) noexcept { return none(made); };
    ReleaseAllocator = [](OrtEpFactory*, OrtAllocator*) noexcept {};
    CreateDataTransfer = [](OrtEpFactory*, OrtDataTransferImpl** made) noexcept {
      return none(made);
    };
  }

 private:
  template <typename Thing>
  static OrtStatus* none(Thing** made) {
    *made = nullptr;
    return nullptr;
  }

  static OrtStatus* offer(OrtEpFactory* self, const OrtHardwareDevice* const* devices, size_t count,
                          OrtEpDevice** offers, size_t most, size_t* offered) noexcept {
    *offered = 0;
    for (const OrtHardwareDevice* device : std::span(devices, count)) {
      if (most == 0 || Ort::GetApi().HardwareDevice_Type(device) != OrtHardwareDeviceType_CPU)
        continue;
      return status_of([&] {
        Ort::ThrowOnError(Ort::GetEpApi().CreateEpDevice(self, device, nullptr, nullptr, offers));
        *offered = 1;
      });
    }
    return nullptr;
  }

  uint32_t release_;
};

}  // namespace

extern "C" SUPPLE_API OrtStatus* CreateEpFactories(const char* /*registered_name*/,
                                                   const OrtApiBase* base,
                                                   const OrtLogger* /*logger*/,
                                                   OrtEpFactory** factories, size_t most,
                                                   size_t* count) {
  *count = 0;
  const uint32_t release = api_version(*base);
  if (release < kApiVersion) return base->GetApi(1)->CreateStatus(ORT_FAIL, too_old(*base).c_str());
  // ONNX Runtime's C++ interface has one table of functions for the whole library.
  const OrtApi* api = base->GetApi(kApiVersion);
  static const auto first = api->CreateStatus;
  if (api->CreateStatus != first)
    return api->CreateStatus(ORT_FAIL,
                             "Supple serves another ONNX Runtime in this process already");
  Ort::InitApi(api);
  return status_of([&] {
    if (most > 0) factories[(*count)++] = new Factory(release);
  });
}

extern "C" SUPPLE_API OrtStatus* ReleaseEpFactory(OrtEpFactory* factory) {
  delete static_cast<Factory*>(factory);
  return nullptr;
}

}  // namespace supple::plugin
