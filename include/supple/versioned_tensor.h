#pragma once

#include <cstdint>

#include "supple/c_api.h"

namespace supple {

/// `DLManagedTensorVersioned`, which the header of DLPack 0.6 lacks.
struct VersionedTensor {
  static constexpr uint32_t kMajor = 1;
  static constexpr uint64_t kReadOnly = 1;

  static VersionedTensor* of(DLManagedTensorVersioned* managed) {
    return reinterpret_cast<VersionedTensor*>(managed);
  }
  DLManagedTensorVersioned* handle() { return reinterpret_cast<DLManagedTensorVersioned*>(this); }
  /// Of any other version, only the fields up to the deleter may be read.
  bool is_known() const { return major == kMajor; }

  uint32_t major = kMajor, minor = 0;
  void* manager_ctx = nullptr;
  void (*deleter)(VersionedTensor* self) = nullptr;
  uint64_t flags = 0;
  DLTensor dl_tensor = {.device = {kDLCPU, 0}};
};

}  // namespace supple
