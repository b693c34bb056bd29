#pragma once

#include <map>
#include <memory>
#include <mutex>

#include "format/processor.h"
#include "format/program.h"
#include "vm/cuda/module.h"
#include "vm/loading/code.h"
#include "vm/loading/levels.h"
#include "vm/loading/verify.h"

namespace supple::vm {

/// What an `Executable` holds: a program for each level. The one for this processor is verified,
/// has its constants and, once a VM needs it, its linked code.
class Image {
 public:
  explicit Image(std::vector<Program> levels)
      : levels_(std::move(levels)), chosen_(best_level(levels_)), program_(levels_[chosen_]) {
    make_resident(levels_, chosen_);
    verify(program_);
    for (const Program& level : levels_) names_.push_back(level_name(level.arch, level.features));
  }

  const std::vector<Program>& levels() const { return levels_; }
  const std::vector<std::string>& level_names() const { return names_; }
  size_t chosen() const { return chosen_; }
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
    const std::scoped_lock lock(modules_mutex_);
    return &modules_.try_emplace(device, context, program_).first->second;
  }

 private:
  std::vector<Program> levels_;
  std::vector<std::string> names_;
  size_t chosen_;
  const Program& program_;
  mutable std::mutex mutex_, modules_mutex_;
  mutable std::unique_ptr<const Code> code_;
  mutable std::map<int, cuda::Module> modules_;
};

}  // namespace supple::vm
