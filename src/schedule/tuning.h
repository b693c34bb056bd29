#pragma once

#include <array>
#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

/// What a tuning record may change about a contraction's schedule. None of it changes a result
/// beyond rounding, and each is a run-time value of the kernel, so one body serves all ranges.
namespace supple::schedule {

enum class Knob : uint8_t { BlockRows, GroupColumns, Chunk, SplitRows, Winograd, BlockTiles };

struct KnobInfo {
  std::string_view name;
  int64_t least, most;
};

/// In the order of `Knob`. docs/tuning.md says what each does.
inline constexpr auto kKnobs = std::to_array<KnobInfo>({
    {"block_rows", 1, 4096},
    {"group_columns", 1, 4096},
    {"chunk", 4, 65536},
    {"split_rows", 1, 1 << 30},
    {"winograd", 0, 1},
    {"block_tiles", 1, 512},
});

/// The settings for products of at most `max_rows` rows that no earlier range covers.
struct TunedRange {
  std::optional<int64_t> max_rows;
  std::map<Knob, int64_t> settings;
};

/// By the name that `work_of` gives a workload.
using Tuning = std::map<std::string, std::vector<TunedRange>>;

}  // namespace supple::schedule
