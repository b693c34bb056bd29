#include <algorithm>
#include <bit>
#include <complex>
#include <numbers>

#include <array>
#include "vm/routines/routines.h"

namespace supple::vm {
namespace {

using Complex = std::complex<double>;

/// A length with a larger prime factor is transformed as a convolution.
constexpr int64_t kLargestRadix = 31;

/// A factor of `n` > 1 that can be a radix, or 0.
int64_t radix_of(int64_t n) {
  if (n % 4 == 0) return 4;
  for (int64_t radix = 2; radix <= kLargestRadix; ++radix) {
    if (n % radix == 0) return radix;
  }
  return 0;
}

/// exp(-2 pi i k / n).
Complex root(int64_t k, int64_t n) {
  return std::polar(1.0, -2 * std::numbers::pi * static_cast<double>(k) / static_cast<double>(n));
}

/// Without the standard product's care for infinities, which takes as long as the rest.
Complex times(Complex a, Complex b) {
  return {a.real() * b.real() - a.imag() * b.imag(), a.real() * b.imag() + a.imag() * b.real()};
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

  /// Where the next transform takes its input from.
  Complex* input() const { return data_; }

  /// Gives the spectrum, which lasts until the next input is written.
  const Complex* run() {
    if (inner_ == n_) {
      run_passes();
      return data_;
    }
    for (int64_t k = 0; k < inner_; ++k) data_[k] = k < n_ ? times(data_[k], chirp_[k]) : 0;
    run_passes();
    // Between two conjugations, the forward transform is the inverse one.
    for (int64_t k = 0; k < inner_; ++k) data_[k] = std::conj(times(data_[k], filter_[k]));
    run_passes();
    for (int64_t k = 0; k < n_; ++k) data_[k] = times(std::conj(data_[k]), chirp_[k]);
    return data_;
  }

 private:
  static int64_t inner_length(int64_t n) {
    int64_t rest = n;
    while (rest > 1 && radix_of(rest) != 0) rest /= radix_of(rest);
    return rest == 1 ? n : static_cast<int64_t>(std::bit_ceil<uint64_t>(2 * n - 1));
  }

  /// A step of radix 4, which needs three products where the general one takes sixteen.
  void butterflies(const Complex* x, Complex* y, int64_t turn, int64_t stride) const {
    const int64_t part = inner_ / 4;
    const std::array weights{roots_[turn], roots_[2 * turn], roots_[3 * turn]};
    for (int64_t i = 0; i < stride; ++i) {
      const Complex even = x[i] + x[2 * part + i];
      const Complex odd = x[part + i] + x[3 * part + i];
      const Complex across = x[i] - x[2 * part + i];
      const Complex down = x[part + i] - x[3 * part + i];
      const Complex turned{down.imag(), -down.real()};
      y[i] = even + odd;
      y[stride + i] = times(across + turned, weights[0]);
      y[2 * stride + i] = times(even - odd, weights[1]);
      y[3 * stride + i] = times(across - turned, weights[2]);
    }
  }

  /// Transforms `data_`.
  void run_passes() {
    for (int64_t stride = 1; stride < inner_; std::swap(data_, spare_)) {
      const int64_t radix = radix_of(inner_ / stride);
      const int64_t part = inner_ / radix;
      for (int64_t start = 0; start < part; start += stride) {
        const Complex* x = data_ + start;
        if (radix == 4) {
          butterflies(x, spare_ + radix * start, start, stride);
          continue;
        }
        for (int64_t k = 0; k < radix; ++k) {
          Complex* y = spare_ + radix * start + k * stride;
          std::fill_n(y, stride, 0);
          for (int64_t r = 0, turn = k * start; r < radix; ++r) {
            const Complex weight = roots_[turn];
            for (int64_t i = 0; i < stride; ++i) y[i] += times(x[r * part + i], weight);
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

/// The first `bins` frequencies of rows whose numbers have one or two `parts`.
template <typename T>
int64_t transform_rows(const int64_t* arguments, int64_t parts, int64_t bins, Context* context) {
  const auto* x = buffer_at<const T>(arguments[0]);
  auto* out = buffer_at<std::complex<T>>(arguments[1]);
  const int64_t rows = arguments[2];
  const int64_t n = arguments[3];
  if (rows == 0 || n == 0) return context->status;
  // Each share builds its own tables, so there are no more shares than threads.
  const int64_t shares = std::min(rows, context->threads);
  const auto run_share = [&](int64_t share, void* scratch) {
    Transform transform(n, scratch);
    for (int64_t row = rows * share / shares; row < rows * (share + 1) / shares; ++row) {
      const T* next = x + row * n * parts;
      for (int64_t k = 0; k < n; ++k, next += parts)
        transform.input()[k] = {next[0], parts == 2 ? next[1] : 0};
      std::copy_n(transform.run(), bins, out + row * bins);
    }
  };
  for_each_item(context, shares, rows / shares * n, Transform::scratch_bytes(n), run_share);
  return context->status;
}

}  // namespace

int64_t fourier(const int64_t* arguments, Context* context) {
  return transform_rows<double>(arguments, 2, arguments[3], context);
}

int64_t spectrum(const int64_t* arguments, Context* context) {
  const auto transform =
      arguments[6] == sizeof(float) ? transform_rows<float> : transform_rows<double>;
  return transform(arguments, arguments[4], std::clamp<int64_t>(arguments[5], 0, arguments[3]),
                   context);
}

}  // namespace supple::vm
