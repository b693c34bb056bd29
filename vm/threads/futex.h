#pragma once

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <atomic>
#include <climits>
#include <cstdint>
#include <ctime>

/// `std::atomic::wait` counts its waiters in a global table, which a fork leaves wrong.
namespace supple::vm {

/// Sleeps while `word` holds `value`, or for `timeout`. It may wake early.
inline void sleep_on(std::atomic<uint32_t>& word, uint32_t value,
                     const timespec* timeout = nullptr) {
  syscall(SYS_futex, &word, FUTEX_WAIT_PRIVATE, value, timeout, nullptr, 0);
}

inline void wake(std::atomic<uint32_t>& word, int sleepers = INT_MAX) {
  syscall(SYS_futex, &word, FUTEX_WAKE_PRIVATE, sleepers, nullptr, nullptr, 0);
}

}  // namespace supple::vm
