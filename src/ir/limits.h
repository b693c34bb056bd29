#pragma once

#include <cstdint>

#include "supple/error.h"

/// Far above what real models need. Beyond them, compiling would exhaust time or memory.
namespace supple::ir {

inline constexpr int64_t kMaxRank = 64;
/// The bytes of a constant that the compiler makes from a smaller description.
inline constexpr int64_t kLargestMadeConstant = int64_t{4} << 30;

/// The model may be within the limit, and only a pass's other form of it beyond.
class RankOverLimit : public Error {
 public:
  using Error::Error;
};

inline void check_rank(int64_t rank) {
  if (rank > kMaxRank)
    throw RankOverLimit(str("a tensor of ", rank, " axes is over the limit of ", kMaxRank));
}

}  // namespace supple::ir
