// Convolution by the direct algorithm: a GEMM for each group, whose rows are windows of the image.
#include "schedule/cpu/windows.h"

namespace supple::schedule::cpu {
namespace {

void with_direct(const Kernel& kernel, const ScheduleUser& use) {
  const ir::Var& anchor = kernel.stage.anchor;
  const ops::Convolution conv = ops::convolution_of(anchor);
  const GemmFormat format(kernel.options.target, anchor);
  const Span pixels = own_cells(kernel, ops::leading(anchor->tensor().shape));
  const GemmSize size{.batch = {conv.groups},
                      .rows = pixels.count,
                      .columns = conv.weights.back() / conv.groups,
                      .depth = operand(anchor, 1)->tensor().shape[2],
                      .computes_left = true};

  Gemm gemm{size, format, pixels.begin};
  gemm.left = [&](const Shape& group, const Dim& most) {
    return windows_of(kernel, format, group[0], most);
  };
  gemm.right = [&](const Shape& group, const Span&, const Dim&) {
    return by_weights(kernel, anchor, group);
  };
  gemm.corner = [&](const Shape& group) { return std::array<Dim, 2>{0, group[0] * size.columns}; };
  with_gemm(kernel, gemm, use);
}

}  // namespace

void with_conv(const Kernel& kernel, const ScheduleUser& use) {
  kernel.builder.when(
      prefers_winograd(kernel), [&] { with_winograd(kernel, use); },
      [&] { with_direct(kernel, use); });
}

}  // namespace supple::schedule::cpu
