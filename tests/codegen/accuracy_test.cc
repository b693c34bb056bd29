// The error bounds that kernel/approximate.h states, over samples of all float32 numbers.

#include <gtest/gtest.h>

#include <algorithm>
#include <bit>
#include <cmath>
#include <random>

#include "codegen/harness.h"
#include "kernel/approximate.h"

namespace supple::codegen::test {
namespace {

using namespace kernel;

constexpr int kSamples = 1 << 16;

/// Half spread over all bit patterns, and half over the interval where the function is of interest.
std::vector<float> samples(float low, float high, unsigned seed) {
  std::mt19937 random(seed);
  std::uniform_real_distribution<float> inside(low, high);
  std::vector<float> values(kSamples);
  for (int i = 0; i < kSamples; i += 2) {
    values[i] = std::bit_cast<float>(static_cast<uint32_t>(random()));
    values[i + 1] = inside(random);
  }
  return values;
}

/// In units in the last place. Results below `flushed` may be zero.
double error(float actual, double exact, double flushed = 0) {
  const auto rounded = static_cast<float>(exact);
  if (actual == rounded || (std::isnan(actual) && std::isnan(exact))) return 0;
  if (actual == 0 && exact < flushed) return 0;
  if (!std::isfinite(actual) || !std::isfinite(rounded)) return INFINITY;
  return std::abs(actual - exact) / std::ldexp(1.0, std::max(std::ilogb(exact), -126) - 23);
}

class Accuracy : public testing::TestWithParam<Machine> {
 protected:
  static std::vector<float> apply(UnaryOp op, const std::vector<float>& values) {
    const Buffer x = make_buffer("x", DType::F32);
    const auto body = [&](const Dim& i) { return unary(op, load(x, i)); };
    const Compiled compiled({map_kernel("f", GetParam().width, {x}, body)}, GetParam().target);
    const Bytes bytes = bytes_of(values);
    return values_of<float>(compiled.run(0, {bytes, bytes}, {std::ssize(values)}).buffers[1]);
  }

  static double worst(UnaryOp op, double (*exact)(double), float low, float high,
                      double flushed = 0) {
    const std::vector<float> x = samples(low, high, 1);
    const std::vector<float> y = apply(op, x);
    double largest = 0;
    for (int i = 0; i < kSamples; ++i)
      largest = std::max(largest, error(y[i], exact(x[i]), flushed));
    return largest;
  }
};
INSTANTIATE_TEST_SUITE_P(, Accuracy, testing::ValuesIn(instruction_sets()));

TEST_P(Accuracy, FunctionsStayWithinTheirBounds) {
  const auto sigmoid = [](double x) { return 1 / (1 + std::exp(-x)); };
  EXPECT_LE(worst(UnaryOp::Exp, std::exp, -90, 90, 2e-38), 3);
  EXPECT_LE(worst(UnaryOp::Sigmoid, sigmoid, -90, 20, 2e-38), 4);
  EXPECT_LE(worst(UnaryOp::Log, std::log, 0, 4), 1);
  EXPECT_LE(worst(UnaryOp::Erf, std::erf, -5, 5), 7);
  EXPECT_LE(worst(UnaryOp::Tanh, std::tanh, -10, 10), 4);
  EXPECT_LE(worst(UnaryOp::Sin, std::sin, -1e5, 1e5), 3);
  EXPECT_LE(worst(UnaryOp::Cos, std::cos, -1e5, 1e5), 3);
}

TEST_P(Accuracy, DecayingExpIsRightBesideTheOneThatItGivesForZero) {
  const Buffer in = make_buffer("x", DType::F32);
  const auto body = [&](const Dim& i) { return decaying_exp(load(in, i)); };
  const Compiled compiled({map_kernel("f", GetParam().width, {in}, body)}, GetParam().target);
  std::vector<float> x = samples(-90, 0, 1);
  for (float& each : x) each = -std::abs(each);
  std::ranges::copy(std::array{0.0F, -INFINITY, -88.0F}, x.begin());
  const auto y =
      values_of<float>(compiled.run(0, {bytes_of(x), bytes_of(x)}, {kSamples}).buffers[1]);
  EXPECT_EQ(std::vector(y.begin(), y.begin() + 3), (std::vector<float>{1, 0, 0}));
  for (int i = 0; i < kSamples; ++i)
    ASSERT_LE(error(y[i], std::exp(double{x[i]}), 2e-38), std::isnan(x[i]) ? 0 : 3 - x[i]) << x[i];
}

TEST_P(Accuracy, PowStaysWithinItsBound) {
  const Buffer a = make_buffer("a", DType::F32), b = make_buffer("b", DType::F32);
  const auto body = [&](const Dim& i) { return binary(BinaryOp::Pow, load(a, i), load(b, i)); };
  const Compiled compiled({map_kernel("f", GetParam().width, {a, b}, body)}, GetParam().target);
  const std::vector<float> x = samples(0, 3, 1), y = samples(-120, 120, 2);
  const auto z = values_of<float>(
      compiled.run(0, {bytes_of(x), bytes_of(y), bytes_of(x)}, {kSamples}).buffers[2]);
  double largest = 0;
  for (int i = 0; i < kSamples; ++i) {
    // A signalling NaN gives NaN even where a quiet one gives 1.
    if (std::isnan(x[i]) || std::isnan(y[i])) continue;
    largest = std::max(largest, error(z[i], std::pow(double{x[i]}, double{y[i]})));
  }
  EXPECT_LE(largest, 1);
}

// GELU multiplies 1 + erf(x) by x, and softmax adds up masked scores: a near miss would show.
TEST_P(Accuracy, LimitsAreExact) {
  using Floats = std::vector<float>;
  const Floats x{-INFINITY, -1e9, -100, 0, 100, INFINITY};
  EXPECT_EQ(apply(UnaryOp::Exp, x), (Floats{0, 0, 0, 1, INFINITY, INFINITY}));
  EXPECT_EQ(apply(UnaryOp::Sigmoid, x), (Floats{0, 0, 0, 0.5, 1, 1}));
  EXPECT_EQ(apply(UnaryOp::Erf, x), (Floats{-1, -1, -1, 0, 1, 1}));
  EXPECT_EQ(apply(UnaryOp::Tanh, x), (Floats{-1, -1, -1, 0, 1, 1}));
}

TEST_P(Accuracy, ExpAndSigmoidGiveNoSubnormalNumbers) {
  for (const UnaryOp op : {UnaryOp::Exp, UnaryOp::Sigmoid}) {
    const auto is_subnormal = [](float y) { return std::fpclassify(y) == FP_SUBNORMAL; };
    EXPECT_EQ(std::ranges::count_if(apply(op, samples(-105, -85, 1)), is_subnormal), 0);
  }
}

}  // namespace
}  // namespace supple::codegen::test
