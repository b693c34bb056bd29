#include "schedule/cpu/gemm_format.h"

namespace supple::schedule::cpu {

GemmFormat::GemmFormat(const target::Target& target, const ir::Var& contraction)
    : sums(compute_type(contraction->tensor().dtype)) {
  const auto packed = ops::packing_of(contraction);
  packing = packed.value_or(ops::Packing{
      &choose_micro_kernel(target, ops::WeightFormat::Kind::Plain), target.panel_width(sums)});
  const auto type_of = [&](ops::Packing::Extra extra) {
    const auto at = packing.position(extra);
    return at ? std::optional(operand(contraction, *at)->tensor().dtype) : std::nullopt;
  };
  left = packing.kernel->left.value_or(sums);
  right = packed ? operand(contraction, 1)->tensor().dtype : sums;
  scales = type_of(ops::Packing::Extra::Scales);
  zeros = type_of(ops::Packing::Extra::Zeros);
  tile_rows = packing.kernel->rows;
  tile_panels = packing.kernel->panels[target.vector_registers >= 32 ? 1 : 0];
  has_native_width = width() == target.panel_width(sums);
}

std::string GemmFormat::name() const {
  std::string text(scales ? packing.format().name : info(right).ir_name);
  if (group() > 1) text += str("_dot_", info(left).ir_name);
  if (scales) text += str("_scales_", info(*scales).ir_name);
  if (zeros) text += str("_zeros_", info(*zeros).ir_name);
  return has_native_width ? text : str(text, "_width_", width());
}

}  // namespace supple::schedule::cpu
