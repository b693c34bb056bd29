#pragma once

#include <algorithm>
#include <cstring>
#include <string>
#include <vector>

#include "codegen/codegen.h"
#include "kernel/builder.h"
#include "kernel/interpreter.h"

namespace supple::codegen::test {

using Bytes = std::vector<std::byte>;

template <typename T>
Bytes bytes_of(const std::vector<T>& values) {
  const auto bytes = std::as_bytes(std::span(values));
  return {bytes.begin(), bytes.end()};
}

template <typename T>
std::vector<T> values_of(const Bytes& bytes) {
  std::vector<T> values(bytes.size() / sizeof(T));
  std::ranges::copy(bytes, std::as_writable_bytes(std::span(values)).begin());
  return values;
}

/// `values`, converted to `type`.
Bytes elements(DType type, const std::vector<kernel::Scalar>& values);
/// first, first + 1 and so on.
Bytes counting(DType type, int64_t count, int64_t first = 1);

/// Which end of each buffer touches a page that faults.
enum class Guard : uint8_t { After, Before };

struct Outcome {
  std::vector<Bytes> buffers;
  std::optional<kernel::Failure> failure;
};

/// How close generated floats must be to the interpreter's. NaN always equals NaN.
struct Tolerance {
  double relative = 0;
  double absolute = 0;
  bool zero_sign = true;  ///< Whether the sign of a zero counts.
};

/// Kernels, compiled and loaded. Their context claims `kThreads` threads and uses one.
class Compiled {
 public:
  static constexpr int kThreads = 3;

  Compiled(std::vector<kernel::Function> kernels, const std::string& target);
  Compiled(const Compiled&) = delete;
  Compiled& operator=(const Compiled&) = delete;
  ~Compiled();

  Outcome run(size_t kernel, const std::vector<Bytes>& buffers, const std::vector<int64_t>& scalars,
              Guard guard = Guard::After) const;

  /// Expects the same buffers and the same failure as from the interpreter, with either guard.
  void check(size_t kernel, const std::vector<Bytes>& buffers, const std::vector<int64_t>& scalars,
             Tolerance tolerance = {}) const;

 private:
  std::vector<kernel::Function> kernels_;
  int file_;
  void* library_;
};

/// A target that this processor can run, and a width of `Lanes`.
struct Machine {
  std::string target;
  int width;
};
std::ostream& operator<<(std::ostream& out, const Machine& machine);

/// Vectors that are narrower than the target's registers, as wide, and wider.
std::vector<Machine> machines();
/// This processor, and the oldest of its kind.
std::vector<Machine> instruction_sets();

/// out[i] = body(i) for i < n, in vectors of `width`. Its buffers are `inputs`, then the output.
/// Its scalars are n, then `scalars`.
kernel::Function map_kernel(std::string name, int width, std::vector<kernel::Buffer> inputs,
                            const std::function<kernel::Expr(const Dim&)>& body,
                            const Shape& scalars = {});

}  // namespace supple::codegen::test
