#include "vm/routines/random_series.h"

#include <unistd.h>

#include <chrono>
#include <string_view>

namespace supple::vm {
namespace {

/// SplitMix64's finalizer.
uint64_t scrambled(uint64_t x) {
  x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9;
  x = (x ^ x >> 27) * 0x94D049BB133111EB;
  return x ^ x >> 31;
}

/// Asking the system each time keeps forked processes from sharing a series.
uint64_t entropy() {
  uint64_t bits = 0;
  if (getentropy(&bits, sizeof bits) == 0) return bits;
  return std::chrono::steady_clock::now().time_since_epoch().count() ^ scrambled(getpid());
}

/// The compiler may make several calls of one node, as for a preferred size. They have one origin.
std::unordered_map<int32_t, size_t> number_random_nodes(const Program& program) {
  std::unordered_map<std::string_view, size_t> by_origin;
  std::unordered_map<int32_t, size_t> by_site;
  for (const Function& function : program.functions) {
    for (const Instruction& instruction : function.code) {
      if (instruction.opcode != Opcode::CallRoutine ||
          static_cast<Routine>(instruction.index) != Routine::RandomKey) {
        continue;
      }
      const std::string_view origin = program.sites[instruction.site].origin;
      by_site[instruction.site] = by_origin.try_emplace(origin, by_origin.size()).first->second;
    }
  }
  return by_site;
}

}  // namespace

RandomSeries::RandomSeries(const Program& program, const VMOptions& options)
    : seed_(options.seed),
      series_at_(options.series_per_node ? number_random_nodes(program) : decltype(series_at_)()),
      draws_(series_at_.size() + 1) {}

uint64_t RandomSeries::draw_key(int32_t site, std::optional<uint64_t> seed) {
  const auto found = series_at_.find(site);
  const size_t series = found == series_at_.end() ? 0 : found->second;
  if (!seed) seed = seed_ ? scrambled(*seed_) + series : entropy();
  return scrambled(scrambled(*seed) + ++draws_[series]);
}

}  // namespace supple::vm
