// The formulas of src/nn, as a front end other than ONNX's calls them.

#include <gtest/gtest.h>

#include <cmath>

#include "nn/attention.h"
#include "nn/recurrent.h"
#include "nn/resize.h"
#include "nn/softmax.h"

namespace supple::nn {
namespace {

/// Small constants fold, so a formula gives its numbers at once.
class Nn : public ::testing::Test {
 protected:
  Tensor floats(const Shape& shape, const std::vector<double>& values) {
    return ops::constant(builder_, DType::F32, shape, {values.begin(), values.end()});
  }

  static void expect_values(const Tensor& x, const std::vector<double>& expected) {
    const std::vector<ops::Scalar> values = ops::constant_values(x.var()).value();
    ASSERT_EQ(values.size(), expected.size());
    for (size_t i = 0; i < values.size(); ++i) {
      EXPECT_NEAR(std::get<double>(values[i]), expected[i], 1e-6) << "element " << i;
    }
  }

  ir::Module module_;
  ir::Builder builder_{module_};
};

TEST_F(Nn, SoftmaxOfLargeNumbersIsFinite) {
  const Tensor x = floats({2}, {1000, 1000});
  expect_values(softmax(x, {0}), {0.5, 0.5});
  expect_values(log_softmax(x, {0}), {std::log(0.5), std::log(0.5)});
}

TEST_F(Nn, AQueryThatSeesNoKeyHasNoWeights) {
  const Tensor scores = floats({1, 1, 3, 2}, {7, 7, 7, 7, 7, 7});
  expect_values(attention_weights(causal(scores, -1)), {0, 0, 1, 0, 0.5, 0.5});
}

TEST_F(Nn, ResizingCanAlignTheCorners) {
  const Tensor x = floats({2}, {0, 3});
  const std::vector<ResizedAxis> axes = axes_by_sizes(x, {0}, {4}, AspectRatio::Stretch);
  expect_values(resize(x, axes, {Filter::Linear, Coordinates::AlignCorners}), {0, 1, 2, 3});
}

TEST_F(Nn, ARecurrenceIsOneLoopForAnyNumberOfSteps) {
  const Dim steps = Dim::symbol("steps");
  const auto input = [&](const Shape& shape) {
    return Tensor(builder_, ir::make_parameter(ir::TensorType{DType::F32, shape}));
  };
  const RecurrentLayer layer{
      Cell::Gru, input({40, 120}), input({5, 120}), {ops::sigmoid, ops::tanh}};
  const State result =
      recurrence(layer, input({steps, 2, 5}), {input({2, 40})}, {.keeps_all = true});
  ASSERT_EQ(result.size(), 2U);
  EXPECT_EQ(result[0].shape(), (Shape{2, 40}));
  EXPECT_EQ(result[1].shape(), (Shape{steps, 2, 40}));
  EXPECT_EQ(module_.functions.size(), 1U);
}

}  // namespace
}  // namespace supple::nn
