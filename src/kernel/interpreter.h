#pragma once

#include <cstddef>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "kernel/stmt.h"

namespace supple::kernel {

struct Failure {
  int check;
  std::vector<int64_t> values;
};

struct Trace {
  std::optional<Failure> failure;    ///< The first one.
  std::map<std::string, int> calls;  ///< How often each helper ran.
};

/// Runs `function` one element at a time. It defines what the kernel IR means: it folds small
/// constants, and generated code is tested against it. An access outside a buffer is an internal
/// error.
Trace interpret(const Function& function, std::span<const std::span<std::byte>> buffers,
                std::span<const int64_t> scalars, int threads = 1);

}  // namespace supple::kernel
