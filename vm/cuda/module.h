#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <vector>

#include "format/program.h"
#include "vm/cuda/context.h"

namespace supple::vm::cuda {

/// A program's PTX and weights on one device. VMs share it.
class Module {
 public:
  /// Throws `Error` if the device or the driver is too old for the program.
  Module(const Context& context, const Program& program);

  const Context& context() const { return context_; }
  /// Of a constant that the program loads on the device.
  std::byte* constant(int32_t number) const { return weights_.get() + offsets_[number]; }
  /// An entry that may be launched with so much dynamic shared memory. The context must be current.
  CUfunc_st* entry(const char* name, int64_t shared_bytes) const;

 private:
  void load_code(const Program& program);
  void load_weights(const Program& program);

  const Context& context_;
  std::shared_ptr<CUmod_st> handle_;
  std::shared_ptr<std::byte> weights_;
  std::vector<int64_t> offsets_;
  mutable std::mutex mutex_;
  mutable std::map<CUfunc_st*, int64_t> shared_bytes_;  ///< What each entry has been allowed.
};

}  // namespace supple::vm::cuda
