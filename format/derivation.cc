#include "format/derivation.h"

#include <algorithm>

namespace supple::vm {

void derive(std::span<const float> source, std::span<const float> matrix, int64_t columns,
            int64_t length, float* result) {
  for (; !source.empty(); source = source.subspan(columns * length)) {
    for (int64_t row = 0; row < std::ssize(matrix); row += columns, result += length) {
      std::fill_n(result, length, 0.0F);
      for (int64_t column = 0; column < columns; ++column) {
        const float factor = matrix[row + column];
        if (factor == 0) continue;
        const float* slice = &source[column * length];
        for (int64_t i = 0; i < length; ++i) result[i] += factor * slice[i];
      }
    }
  }
}

}  // namespace supple::vm
