// Picks the schedule for a kernel function.

#include "schedule/schedule.h"

#include "schedule/cpu/cpu.h"
#include "schedule/cuda/cuda.h"

namespace supple::schedule {
namespace {

/// A contraction has a fast schedule only if its operands are in a form that the CPU's read.
void with_cpu_schedule(const Kernel& kernel, const cpu::ScheduleUser& use) {
  const auto packing = ops::packing_of(kernel.stage.anchor);
  const bool has_micro_kernel = packing && packing->kernel;
  if (cpu::has_running_softmax(kernel)) return cpu::with_attention(kernel, use);
  switch (kernel.stage.kind) {
    case StageKind::Gemm:
    case StageKind::Attention:
      return (has_micro_kernel || !packing ? cpu::with_matmul : cpu::with_map)(kernel, use);
    case StageKind::Conv:
      return (has_micro_kernel ? cpu::with_conv : cpu::with_map)(kernel, use);
    case StageKind::Depthwise:
      return cpu::with_depthwise(kernel, use);
    default:
      return cpu::with_map(kernel, use);
  }
}

void write_body(const Kernel& kernel) {
  if (kernel.function.on_device) return cuda::write_kernel(kernel);
  if (const ir::Var& anchor = kernel.stage.anchor; kernel.stage.kind == StageKind::Procedure) {
    return op_of(anchor).procedure(kernel.elements.use(anchor), kernel.builder, kernel.sink.buffer);
  }
  if (!kernel.options.optimize) {
    return kernel.builder.loops(kernel.shape(), [&](const Shape& index) {
      kernel.store(index, kernel.elements.at(kernel.value, index));
    });
  }
  with_cpu_schedule(kernel, [&](const cpu::Schedule& schedule) {
    schedule.share([&](const cpu::Share& share) { schedule.compute(share, kernel.sink); });
  });
}

}  // namespace

kernel::Function schedule_kernel(const ir::Function& function, const Options& options) {
  kernel::Builder builder;
  const Kernel kernel(function, options, builder);
  Dim has_elements = 1;
  for (const Dim& extent : kernel.shape()) has_elements = both(has_elements, gt(extent, 0));
  builder.when(has_elements, [&] { write_body(kernel); });

  std::vector<kernel::Buffer> buffers;
  for (const ir::Var& parameter : function.parameters) {
    buffers.push_back(kernel.elements.memory_of(parameter));
  }
  buffers.push_back(kernel.sink.buffer);
  return {function.name, std::move(buffers), function.dims, builder.finish()};
}

}  // namespace supple::schedule
