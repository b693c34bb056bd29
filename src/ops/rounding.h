#pragma once

#include <cstdint>

namespace supple::ops {

/// How many neighbours of a left operand are rounded to 8 bits under one scale, for weights that
/// have a scale for each `block`; 0 if no such run lies within their blocks. The products of a run
/// of 32 with 4-bit weights just fit two sums of 16 bits.
constexpr int64_t rounded_run(int64_t block) {
  return block % 32 == 0 ? 32 : block % 16 == 0 ? 16 : 0;
}

}  // namespace supple::ops
