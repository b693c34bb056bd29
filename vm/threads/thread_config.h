#pragma once

#include <filesystem>
#include <span>
#include <vector>

#include "supple/vm.h"

namespace supple::vm {

/// The threads that compute one run, and where they do it.
struct ThreadConfig {
  int threads = 1;                          ///< The caller's among them.
  ParallelFor host = {};                    ///< Stands in for workers of the VM's own.
  std::vector<int> worker_processors = {};  ///< One for each worker, if they are pinned.
  std::vector<int> caller_processors = {};  ///< Where the caller stays during a run, if anywhere.
};

/// The configuration that `options` ask for, on the `allowed` processors of the system under
/// `root`. Throws `Error` for options that are out of range or contradict each other.
ThreadConfig configure_threads(const VMOptions& options, std::span<const int> allowed,
                               const std::filesystem::path& root = "/");

}  // namespace supple::vm
