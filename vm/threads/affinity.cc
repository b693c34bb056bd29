#include "vm/threads/affinity.h"

#include <algorithm>
#include <climits>
#include <fstream>
#include <map>
#include <string>

#include "supple/error.h"

namespace supple::vm {
namespace {

namespace fs = std::filesystem;

constexpr int kMostProcessors = 8192;

/// The quota of one group. "max", -1 and a missing file all mean that it has none.
std::optional<int64_t> quota_of(const fs::path& group, bool is_version_2) {
  int64_t quota = 0;
  int64_t period = 0;
  if (is_version_2) {
    std::ifstream(group / "cpu.max") >> quota >> period;
  } else {
    std::ifstream(group / "cpu.cfs_quota_us") >> quota;
    std::ifstream(group / "cpu.cfs_period_us") >> period;
  }
  if (quota <= 0 || period <= 0) return std::nullopt;
  // Threads wait for each other at every kernel, so one that is throttled would stall them all.
  return quota / period;
}

}  // namespace

std::vector<int> allowed_processors() {
  const Mask mask = Mask::of_this_thread();
  std::vector<int> processors;
  for (int processor = 0; processor < kMostProcessors; ++processor) {
    if (mask.has(processor)) processors.push_back(processor);
  }
  return processors;
}

std::optional<int> processor_quota(const fs::path& root) {
  std::optional<int> least;
  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string number, controllers, path; std::getline(groups, number, ':') &&
                                              std::getline(groups, controllers, ':') &&
                                              std::getline(groups, path);) {
    const bool is_version_2 = controllers.empty();
    if (!is_version_2 && str(",", controllers, ",").find(",cpu,") == std::string::npos) continue;
    // A container may see its own group at the top, while the path names it as the host does.
    const fs::path top = root / "sys/fs/cgroup" / (is_version_2 ? "" : "cpu");
    for (fs::path group = fs::path(path).relative_path();; group = group.parent_path()) {
      if (const std::optional<int64_t> quota = quota_of(top / group, is_version_2)) {
        least = static_cast<int>(std::clamp<int64_t>(*quota, 1, least.value_or(INT_MAX)));
      }
      if (group.empty()) break;
    }
  }
  return least;
}

std::vector<std::vector<int>> cores_of(std::span<const int> processors, const fs::path& root) {
  std::vector<std::vector<int>> cores;
  std::map<std::string, size_t> numbers;
  for (const int processor : processors) {
    std::string siblings = str(processor);
    std::ifstream(root / "sys/devices/system/cpu" / ("cpu" + siblings) /
                  "topology/thread_siblings_list") >>
        siblings;
    const auto [entry, is_new] = numbers.emplace(siblings, cores.size());
    if (is_new) cores.emplace_back();
    cores[entry->second].push_back(processor);
  }
  return cores;
}

Mask::Mask(std::span<const int> processors) {
  for (const int processor : processors) CPU_SET_S(processor, sizeof sets_, sets_.data());
}

Mask Mask::of_this_thread() {
  Mask mask(std::span<const int>{});
  sched_getaffinity(0, sizeof mask.sets_, mask.sets_.data());
  return mask;
}

bool Mask::includes(const Mask& other) const {
  Mask both = other;
  CPU_OR_S(sizeof sets_, both.sets_.data(), sets_.data(), other.sets_.data());
  return CPU_EQUAL_S(sizeof sets_, both.sets_.data(), sets_.data());
}

void Mask::apply_to_this_thread() const { sched_setaffinity(0, sizeof sets_, sets_.data()); }

Confinement::Confinement(const std::optional<Mask>& mask) {
  if (!mask) return;
  const Mask current = Mask::of_this_thread();
  if (mask->includes(current)) return;
  before_ = current;
  mask->apply_to_this_thread();
}

Confinement::~Confinement() {
  if (before_) before_->apply_to_this_thread();
}

}  // namespace supple::vm
