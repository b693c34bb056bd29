#include "vm/interpreter/stop_check.h"

#include <algorithm>
#include <ctime>

namespace supple::vm {
namespace {

/// Bounds how many long kernels can pass unchecked after a stretch of short ones.
constexpr int64_t kLongestStride = 16;

/// Changes every few milliseconds, and is several times cheaper to read than the precise clock.
int64_t tick() {
  timespec now = {};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
  return now.tv_sec * 1'000'000'000 + now.tv_nsec;
}

}  // namespace

StopCheck::StopCheck(const std::atomic<uint32_t>& cancellations, const RunOptions& options)
    : cancellations_(cancellations), options_(options), at_start_(cancellations.load()) {}

void StopCheck::check_now() {
  if (is_cancelled()) throw Cancelled("the run was cancelled");
  if (options_.deadline && std::chrono::steady_clock::now() >= *options_.deadline) {
    throw DeadlineExceeded("the run did not finish before its deadline");
  }
  countdown_ = INT64_MAX;
  if (options_.should_stop) {
    const int64_t now = tick();
    if (now != last_tick_ && options_.should_stop()) throw Cancelled("the run was cancelled");
    countdown_ = stride_ = now != last_tick_ ? 1 : std::min(2 * stride_, kLongestStride);
    last_tick_ = now;
  }
  if (options_.deadline) countdown_ = 1;
}

}  // namespace supple::vm
