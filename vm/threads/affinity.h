#pragma once

#include <sched.h>

#include <array>
#include <filesystem>
#include <optional>
#include <span>
#include <vector>

/// Which processors this process may use, and keeping threads on them. A *processor* is a hardware
/// thread, as Linux numbers them. `root` is where /proc and /sys are found.
namespace supple::vm {

/// Those in the calling thread's affinity mask, in rising order.
std::vector<int> allowed_processors();

/// How many whole processors the control groups' quotas pay for, at least 1; nothing if there is no
/// quota. Both versions of cgroups are read, and every ancestor counts.
std::optional<int> processor_quota(const std::filesystem::path& root = "/");

/// Groups `processors` by core, in the order of each core's first.
std::vector<std::vector<int>> cores_of(std::span<const int> processors,
                                       const std::filesystem::path& root = "/");

/// A set of processors, in the system's form.
class Mask {
 public:
  explicit Mask(std::span<const int> processors);
  static Mask of_this_thread();

  bool has(int processor) const { return CPU_ISSET_S(processor, sizeof sets_, sets_.data()); }
  bool includes(const Mask& other) const;
  /// If the system refuses, because the processors were taken away, the thread stays as it is.
  void apply_to_this_thread() const;

 private:
  std::array<cpu_set_t, 8> sets_ = {};  ///< Room for the kernel's limit of 8192.
};

/// Keeps the calling thread within a mask, if there is one, until the end of a scope.
class Confinement {
 public:
  explicit Confinement(const std::optional<Mask>& mask);
  Confinement(const Confinement&) = delete;
  Confinement& operator=(const Confinement&) = delete;
  ~Confinement();

 private:
  std::optional<Mask> before_;
};

}  // namespace supple::vm
