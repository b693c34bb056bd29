// Picks the schedule for a kernel function.

#include "schedule/schedule.h"

#include "schedule/cpu/cpu.h"
#include "schedule/cuda/cuda.h"

namespace supple::schedule {
namespace {

/// A product of no more depth than this does not repay packing an operand.
constexpr int64_t kShallow = 3;

/// A contraction has a fast schedule only if its operands are in a form that the CPU's read.
void with_cpu_schedule(const Kernel& kernel, const cpu::ScheduleUser& use) {
  const auto packing = ops::packing_of(kernel.stage.anchor);
  const bool has_micro_kernel = packing && packing->kernel && packing->kernel->vectors > 0;
  if (cpu::has_running_softmax(kernel)) return cpu::with_attention(kernel, use);
  switch (kernel.stage.kind) {
    case StageKind::Gemm:
      if (packing) return (has_micro_kernel ? cpu::with_matmul : cpu::with_map)(kernel, use);
      return kernel.builder.when(
          le(operand(kernel.stage.anchor, 0)->tensor().shape.back(), kShallow),
          [&] { cpu::with_map(kernel, use); }, [&] { cpu::with_matmul(kernel, use); });
    case StageKind::Attention:
      return cpu::with_matmul(kernel, use);
    case StageKind::Conv:
      return (has_micro_kernel ? cpu::with_conv : cpu::with_map)(kernel, use);
    case StageKind::Depthwise:
      return cpu::with_depthwise(kernel, use);
    default:
      return cpu::with_map(kernel, use);
  }
}

kernel::Function scheduled(const ir::Function& function, const Options& options,
                           const std::optional<Band>& band);

void write_body(const Kernel& kernel) {
  if (kernel.function.on_device) return cuda::write_kernel(kernel);
  if (kernel.stage.kind == StageKind::Procedure) return cpu::write_procedure(kernel);
  if (!kernel.options.optimize) {
    return kernel.builder.loops(kernel.shape(), [&](const Shape& index) {
      kernel.store(index, kernel.elements.at(kernel.value, index));
    });
  }
  if (is_chain(kernel.function)) {
    const Band band{Dim::symbol("first_image"), Dim::symbol("images"), Dim::symbol("first_row"),
                    Dim::symbol("rows")};
    return cpu::write_chain(
        kernel, [&](const ir::Function& link) { return scheduled(link, kernel.options, band); });
  }
  with_cpu_schedule(kernel, [&](const cpu::Schedule& schedule) {
    schedule.share([&](const cpu::Share& share) { schedule.compute(share, kernel.sink); });
  });
}

kernel::Function scheduled(const ir::Function& function, const Options& options,
                           const std::optional<Band>& band) {
  kernel::Builder builder;
  const Kernel kernel(function, options, builder, band);
  Dim has_elements = 1;
  for (const Dim& extent : kernel.shape()) has_elements = both(has_elements, gt(extent, 0));
  builder.when(has_elements, [&] { write_body(kernel); });

  std::vector<kernel::Buffer> buffers;
  for (const ir::Var& parameter : function.parameters) {
    buffers.push_back(kernel.elements.memory_of(parameter));
  }
  buffers.push_back(kernel.sink.buffer);
  Shape scalars = function.dims;
  if (band)
    scalars.insert(scalars.end(), {band->first_image, band->images, band->first_row, band->rows});
  return {function.name, std::move(buffers), scalars, builder.finish()};
}

}  // namespace

kernel::Function schedule_kernel(const ir::Function& function, const Options& options) {
  return scheduled(function, options, std::nullopt);
}

}  // namespace supple::schedule
