// Convolution by the direct algorithm: a GEMM for each group, whose rows are windows of the image.
#include "schedule/cpu/rows.h"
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
  gemm.finish = [&](const Shape& group, const Span& rows, const Span& columns, const auto& result,
                    const Sink& sink) {
    const Dim skipped = group[0] * size.columns;
    write_epilogue(
        kernel, rows, {skipped + columns.begin, columns.count},
        [&](const Dim& row, const Dim& channel) { return result(row, channel - skipped); }, sink);
  };
  with_gemm(kernel, gemm, use);
}

}  // namespace

void with_conv(const Kernel& kernel, const ScheduleUser& use) {
  kernel.builder.when(
      prefers_winograd(kernel), [&] { with_winograd(kernel, use); },
      [&] { with_direct(kernel, use); });
}

}  // namespace supple::schedule::cpu
