#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "format/processor.h"
#include "format/program.h"
#include "vm/cuda/module.h"
#include "vm/loading/code.h"
#include "vm/loading/verify.h"

namespace supple::vm {

/// What an `Executable` holds: a verified program and, once a VM needs it, its linked code.
class Image {
 public:
  explicit Image(Program program) : program_(std::move(program)) { verify(program_); }

  const Program& program() const { return program_; }

  /// Thread-safe. Throws `Error` if this processor cannot run the program.
  const Code& code() const {
    const std::scoped_lock lock(mutex_);
    if (!code_) {
      require_processor(program_.arch, program_.features);
      code_ = std::make_unique<const Code>(program_);
    }
    return *code_;
  }

  /// The program on a CUDA device, or null if it is for the CPU. Thread-safe.
  const cuda::Module* module(int device) const {
    if (program_.ptx.empty()) return nullptr;
    const cuda::Context& context = cuda::Context::of(device);
    const std::scoped_lock lock(mutex_);
    return &modules_.try_emplace(device, context, program_).first->second;
  }

 private:
  Program program_;
  mutable std::mutex mutex_;
  mutable std::unique_ptr<const Code> code_;
  mutable std::map<int, cuda::Module> modules_;
};

}  // namespace supple::vm
