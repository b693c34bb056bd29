#pragma once

#include <memory>
#include <mutex>

#include "vm/code.h"
#include "vm/processor.h"
#include "vm/program.h"
#include "vm/verify.h"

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

 private:
  Program program_;
  mutable std::mutex mutex_;
  mutable std::unique_ptr<const Code> code_;
};

}  // namespace supple::vm
