#pragma once

#include <atomic>
#include <cstdint>
#include <optional>
#include <unordered_map>
#include <vector>

#include "format/program.h"
#include "supple/vm.h"

namespace supple::vm {

/// The keys from which random operators make their numbers. All runs of a VM share it, so those
/// that go side by side continue one series.
class RandomSeries {
 public:
  RandomSeries(const Program& program, const VMOptions& options);

  /// For the call at `site`, with the operator's own seed if it has one. Thread-safe.
  uint64_t draw_key(int32_t site, std::optional<uint64_t> seed);

 private:
  std::optional<uint64_t> seed_;
  std::unordered_map<int32_t, size_t> series_at_;  ///< By site. One that is missing has series 0.
  std::vector<std::atomic<uint64_t>> draws_;       ///< Of each series.
};

}  // namespace supple::vm
