// Picks the GPU's schedule for a kernel function, and tells whether there is one.

#include "schedule/cuda/cuda.h"

#include "kernel/approximate.h"

namespace supple::schedule {

bool has_gpu_schedule(const ir::Function& function) {
  const ir::Stage& stage = function.stages.back();
  if (stage.kind == StageKind::Routine) return false;
  if (stage.kind == StageKind::Procedure)
    return ops::is_any_of(stage.anchor, {ops::kScatter, ops::kCumulate});
  if (stage.attention) {
    for (const ir::Var& product : {stage.attention->scores, stage.anchor}) {
      if (compute_type(product->tensor().dtype) != DType::F32) return false;
    }
  }
  const ir::Var& root = function.body.result;
  Shape index;
  for (const Dim& extent : root->tensor().shape) index.push_back(Dim::index("i", extent));
  return !kernel::needs_library(Elements(function).at(root, index));
}

void cuda::write_kernel(const Kernel& kernel) {
  Grid grid(kernel);
  const ir::Stage& stage = kernel.stage;
  if (stage.kind == StageKind::Procedure) {
    return as_op(stage.anchor, ops::kScatter) ? write_scatter(grid) : write_cumulate(grid);
  }
  if (!kernel.options.optimize) return write_formula(grid, kernel.elements);
  switch (stage.kind) {
    case StageKind::Attention:
      return write_attention(grid);
    case StageKind::Gemm:
    case StageKind::Conv:
    case StageKind::Depthwise:
      return write_contraction(grid, stage.anchor);
    default:
      if (kernel.anchors({StageKind::Rows, StageKind::Reduce}).empty())
        return write_formula(grid, kernel.elements);
      return write_reductions(grid);
  }
}

}  // namespace supple::schedule
