#pragma once

#include <cstdint>
#include <span>

namespace supple::vm {

/// A float32 constant that a file leaves out, since two others give it: Winograd's form of some
/// weights. All three are numbers of constants.
struct Derivation {
  int32_t result = 0;
  int32_t source = 0;  ///< Read as [batch, columns, length].
  int32_t matrix = 0;  ///< [rows, columns]. The result is its product with each item of the batch.
  int64_t length = 0;
};

/// Writes [batch, rows, length] to `result`.
void derive(std::span<const float> source, std::span<const float> matrix, int64_t columns,
            int64_t length, float* result);

}  // namespace supple::vm
