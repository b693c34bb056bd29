// Micro-kernels for instructions that this processor may lack, with plain arithmetic in their
// place.

#include <gtest/gtest.h>

#include "driver/pipeline.h"
#include "ops/definition.h"
#include "supple/vm.h"

namespace supple::testing {
namespace {

constexpr int64_t kRows = 7;
constexpr int64_t kDepth = 64;
constexpr int64_t kColumns = 19;
constexpr int64_t kWidth = 16;

int64_t weight(const ops::WeightFormat& format, int64_t i) {
  return format.least + i * 37 % (1 << format.bits);
}

ir::Module product_by(const ops::MicroKernel& kernel) {
  std::vector<ops::Scalar> weights;
  for (int64_t i = 0; i < kDepth * kColumns; ++i) weights.emplace_back(weight(kernel.format, i));
  ir::Module module{.inputs = {{"x"}}, .outputs = {{"y"}}};
  ir::Builder builder(module);
  const ir::Var x = ir::make_parameter(ir::TensorType{DType::F32, {kRows, kDepth}});
  const ir::Block body = builder.block([&] {
    const ops::Packing packing{&kernel, kWidth, 32};
    const std::vector<ops::Tensor> operands{
        {builder, x},
        packing.pack(ops::constant(builder, DType::I32, {kDepth, kColumns}, weights)),
        ops::full(builder, DType::F32, {2, 2, kWidth}, 0.5)};
    return builder.tuple({make(ops::kPackedMatmul, operands, {packing, kColumns}).var()});
  });
  module.functions["main"] = {"main", {}, {x}, body.result->type, body};
  return module;
}

TEST(MicroKernels, EachThatRoundsGivesTheProductOfWholeNumbers) {
  std::vector<float> x(kRows * kDepth);
  for (size_t i = 0; i < x.size(); ++i)
    x[i] = i % 16 == 0 ? 127 : static_cast<float>(i * 29 % 255) - 127;
  const CompileOptions options;
  for (const ops::MicroKernel& kernel : ops::micro_kernels()) {
    if (kernel.format.kind != ops::WeightFormat::Kind::Rounded) continue;
    for (const char* target : {"cpu", "cpu:x86-64"}) {
      if (target::parse(target).arch != target::host().arch) continue;
      VM vm(driver::build(product_by(kernel), {options, target::levels_of(target)}));
      const Tensor y =
          vm.run({{"x", Tensor::borrow(DType::F32, {kRows, kDepth}, x.data())}})[0].tensor();
      for (int64_t i = 0; i < y.size(); ++i) {
        double sum = 0;
        for (int64_t k = 0; k < kDepth; ++k) {
          const int64_t centered =
              weight(kernel.format, k * kColumns + i % kColumns) - kernel.format.middle();
          sum += x[i / kColumns * kDepth + k] * static_cast<double>(centered);
        }
        ASSERT_NEAR(y.data<float>()[i], sum / 2, 0.02) << kernel.name << " on " << target;
      }
    }
  }
}

}  // namespace
}  // namespace supple::testing
