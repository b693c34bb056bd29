#include <algorithm>
#include <cmath>

#include "vm/routines/routines.h"

namespace supple::vm {
namespace {

/// Gaussian elimination with partial pivoting, on `n` rows of `width` >= n. It gives the
/// determinant of the first n columns, and multiplies the others by their inverse.
double eliminate(double* rows, int64_t n, int64_t width) {
  double determinant = 1;
  for (int64_t k = 0; k < n; ++k) {
    double* const row = rows + k * width;
    double* best = row;
    for (double* other = row; other < rows + n * width; other += width) {
      if (!(std::abs(other[k]) <= std::abs(best[k]))) best = other;
    }
    if (best != row) {
      std::swap_ranges(row, row + width, best);
      determinant = -determinant;
    }
    const double pivot = row[k];
    if (pivot == 0 && width == n) return 0;
    determinant *= pivot;
    for (int64_t j = k; j < width; ++j) row[j] /= pivot;
    for (double* other = width == n ? row : rows; other < rows + n * width; other += width) {
      if (other == row) continue;
      const double factor = other[k];
      for (int64_t j = k; j < width; ++j) other[j] -= factor * row[j];
    }
  }
  return determinant;
}

}  // namespace

int64_t determinant(const int64_t* arguments, Context* context) {
  const auto* x = buffer_at<const double>(arguments[0]);
  auto* out = buffer_at<double>(arguments[1]);
  const int64_t n = arguments[3];
  for_each_item(context, arguments[2], n * n, n * n * sizeof(double), [&](int64_t i, void* memory) {
    auto* rows = static_cast<double*>(memory);
    std::copy_n(x + i * n * n, n * n, rows);
    out[i] = eliminate(rows, n, n);
  });
  return context->status;
}

int64_t inverse(const int64_t* arguments, Context* context) {
  const auto* x = buffer_at<const double>(arguments[0]);
  auto* out = buffer_at<double>(arguments[1]);
  const int64_t n = arguments[3];
  const auto invert = [&](int64_t i, void* scratch) {
    auto* rows = static_cast<double*>(scratch);
    for (int64_t k = 0; k < n; ++k) {
      double* unit = std::copy_n(x + (i * n + k) * n, n, rows + 2 * k * n);
      for (int64_t j = 0; j < n; ++j) unit[j] = j == k ? 1 : 0;
    }
    eliminate(rows, n, 2 * n);
    for (int64_t k = 0; k < n; ++k) std::copy_n(rows + (2 * k + 1) * n, n, out + (i * n + k) * n);
  };
  for_each_item(context, arguments[2], n * n, 2 * n * n * sizeof(double), invert);
  return context->status;
}

}  // namespace supple::vm
