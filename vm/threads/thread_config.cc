#include "vm/threads/thread_config.h"

#include <algorithm>

#include "vm/threads/affinity.h"

namespace supple::vm {
namespace {

constexpr int kMostThreads = 1024;

bool pins(const VMOptions& options) { return options.pin_cores > 0 || options.pin_one_per_core; }

void check(const VMOptions& options) {
  if (options.threads < 0 || options.threads > kMostThreads) {
    throw Error(str("threads must be between 1 and ", kMostThreads, ", not ", options.threads));
  }
  if (options.pin_cores < 0) throw Error("pin_cores must not be negative");
  if (options.mode == Mode::Throughput && (options.threads > 1 || options.parallel_for)) {
    throw Error(str("throughput mode runs each request on its caller's thread, so it takes no ",
                    options.parallel_for ? "parallel_for" : "more threads than 1"));
  }
  if (options.parallel_for && pins(options)) {
    throw Error("the threads of a host's parallel_for are for the host to pin");
  }
}

/// The processors that pinning leaves. Every core comes once before any comes again.
std::vector<int> pinned_processors(const VMOptions& options, std::span<const int> allowed,
                                   const std::filesystem::path& root) {
  std::vector<std::vector<int>> cores = cores_of(allowed, root);
  if (options.pin_cores > std::ssize(cores)) {
    throw Error(str("cannot pin to ", options.pin_cores, " cores: this thread may run on only ",
                    cores.size()));
  }
  if (options.pin_cores > 0) cores.resize(options.pin_cores);
  std::vector<int> processors;
  for (size_t sibling = 0; sibling < (options.pin_one_per_core ? 1 : allowed.size()); ++sibling) {
    for (const std::vector<int>& core : cores) {
      if (sibling < core.size()) processors.push_back(core[sibling]);
    }
  }
  return processors;
}

}  // namespace

ThreadConfig configure_threads(const VMOptions& options, std::span<const int> allowed,
                               const std::filesystem::path& root) {
  check(options);
  const std::vector<int> usable = pins(options) ? pinned_processors(options, allowed, root)
                                                : std::vector(allowed.begin(), allowed.end());
  ThreadConfig config = {options.mode == Mode::Throughput ? 1 : options.threads,
                         options.parallel_for};
  if (config.threads == 0) {
    const int most = std::min(processor_quota(root).value_or(kMostThreads), kMostThreads);
    config.threads = std::clamp(static_cast<int>(usable.size()), 1, most);
  }
  if (!pins(options) || usable.empty()) return config;

  for (int worker = 1; worker < config.threads; ++worker) {
    config.worker_processors.push_back(usable[worker % usable.size()]);
  }
  // The caller gets all that the workers leave, so that those of several VMs can spread out.
  config.caller_processors = {usable[0]};
  for (size_t spare = config.threads; spare < usable.size(); ++spare) {
    config.caller_processors.push_back(usable[spare]);
  }
  return config;
}

}  // namespace supple::vm
