#include <algorithm>
#include <bit>
#include <complex>
#include <numbers>

#include "vm/routines/routines.h"

namespace supple::vm {
namespace {

using Complex = std::complex<double>;

/// A length with a larger prime factor is transformed as a convolution.
constexpr int64_t kLargestRadix = 31;

/// The smallest factor of `n` > 1 that can be a radix, or 0.
int64_t radix_of(int64_t n) {
  for (int64_t radix = 2; radix <= kLargestRadix; ++radix) {
    if (n % radix == 0) return radix;
  }
  return 0;
}

/// exp(-2 pi i k / n).
Complex root(int64_t k, int64_t n) {
  return std::polar(1.0, -2 * std::numbers::pi * static_cast<double>(k) / static_cast<double>(n));
}

/// Forward transforms of one length: Stockham's mixed-radix passes, and for the lengths that they
/// do not suit, Bluestein's convolution with a chirp.
class Transform {
 public:
  static int64_t scratch_bytes(int64_t n) { return (4 * inner_length(n) + n) * sizeof(Complex); }

  Transform(int64_t n, void* scratch)
      : n_(n),
        inner_(inner_length(n)),
        roots_(static_cast<Complex*>(scratch)),
        data_(roots_ + inner_),
        spare_(data_ + inner_),
        filter_(spare_ + inner_),
        chirp_(filter_ + inner_) {
    for (int64_t k = 0; k < inner_; ++k) roots_[k] = root(k, inner_);
    if (inner_ == n_) return;
    std::fill_n(data_, inner_, 0);
    for (int64_t k = 0, square = 0; k < n_; square = (square + 2 * k + 1) % (2 * n_), ++k) {
      chirp_[k] = root(square, 2 * n_);
      data_[k] = data_[(inner_ - k) % inner_] = std::conj(chirp_[k]);
    }
    run_passes();
    for (int64_t k = 0; k < inner_; ++k) filter_[k] = data_[k] / static_cast<double>(inner_);
  }

  void operator()(const Complex* x, Complex* out) {
    if (inner_ == n_) {
      std::copy_n(x, n_, data_);
      run_passes();
      std::copy_n(data_, n_, out);
      return;
    }
    for (int64_t k = 0; k < inner_; ++k) data_[k] = k < n_ ? x[k] * chirp_[k] : 0;
    run_passes();
    // Between two conjugations, the forward transform is the inverse one.
    for (int64_t k = 0; k < inner_; ++k) data_[k] = std::conj(data_[k] * filter_[k]);
    run_passes();
    for (int64_t k = 0; k < n_; ++k) out[k] = std::conj(data_[k]) * chirp_[k];
  }

 private:
  static int64_t inner_length(int64_t n) {
    int64_t rest = n;
    while (rest > 1 && radix_of(rest) != 0) rest /= radix_of(rest);
    return rest == 1 ? n : static_cast<int64_t>(std::bit_ceil<uint64_t>(2 * n - 1));
  }

  /// Transforms `data_`.
  void run_passes() {
    for (int64_t stride = 1; stride < inner_; std::swap(data_, spare_)) {
      const int64_t radix = radix_of(inner_ / stride);
      const int64_t part = inner_ / radix;
      for (int64_t start = 0; start < part; start += stride) {
        const Complex* x = data_ + start;
        for (int64_t k = 0; k < radix; ++k) {
          Complex* y = spare_ + radix * start + k * stride;
          std::fill_n(y, stride, 0);
          for (int64_t r = 0, turn = k * start; r < radix; ++r) {
            const Complex weight = roots_[turn];
            for (int64_t i = 0; i < stride; ++i) y[i] += x[r * part + i] * weight;
            turn += k * part;
            if (turn >= inner_) turn -= inner_;
          }
        }
      }
      stride *= radix;
    }
  }

  int64_t n_, inner_;
  Complex *roots_, *data_, *spare_, *filter_, *chirp_;
};

}  // namespace

int64_t fourier(const int64_t* arguments, Context* context) {
  const auto* x = buffer_at<const Complex>(arguments[0]);
  auto* out = buffer_at<Complex>(arguments[1]);
  const int64_t rows = arguments[2];
  const int64_t n = arguments[3];
  if (rows == 0 || n == 0) return context->status;
  // Each share builds its own tables, so there are no more shares than threads.
  const int64_t shares = std::min(rows, context->threads);
  const auto run_share = [&](int64_t share, void* scratch) {
    Transform transform(n, scratch);
    for (int64_t row = rows * share / shares; row < rows * (share + 1) / shares; ++row) {
      transform(x + row * n, out + row * n);
    }
  };
  for_each_item(context, shares, rows / shares * n, Transform::scratch_bytes(n), run_share);
  return context->status;
}

}  // namespace supple::vm
