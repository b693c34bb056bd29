#pragma once

#include <pthread.h>

#include <cstdint>

namespace supple::vm {

/// Differs between a process and its forked children. Unlike `getpid` it makes no system call.
inline int64_t fork_generation() {
  static int64_t generation = 0;
  [[maybe_unused]] static const int registered =
      pthread_atfork(nullptr, nullptr, [] { ++generation; });
  return generation;
}

}  // namespace supple::vm
