#include "schedule/cpu/gemm_format.h"

#include "ops/rounding.h"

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
  if (packing.rounds_left()) {
    // A run is at most eight words.
    left = left == DType::I16 ? left : DType::I8;
    run = std::min(ops::rounded_run(packing.block.value_or(0)), 32 / size_of(left));
  }
  right = packed ? operand(contraction, 1)->tensor().dtype : sums;
  scales = type_of(ops::Packing::Extra::Scales);
  zeros = type_of(ops::Packing::Extra::Zeros);
  tile_rows = packing.kernel->rows;
  tile_panels = packing.kernel->panels[target.vector_registers >= 32 ? 1 : 0];
  has_native_width = width() == target.panel_width(sums) && panel_vectors() == 2;
}

/// A rounded run is followed by two words: its scale and its sum.
Dim GemmFormat::left_offset(const Dim& step) const {
  if (run == 0) return step;
  return step / (run / group()) * (run * size_of(left) / size_of(DType::I32) + 2);
}

std::string GemmFormat::name() const {
  const bool is_own = scales || packing.format().columns > 1 || packing.format().bits == 7;
  std::string text(is_own ? packing.format().name : info(right).ir_name);
  if (const auto part = packing.kernel->left) text += str("_dot_", info(*part).ir_name);
  if (run > 0) text += str(packing.block == run ? "_blocks_" : "_runs_", run);
  if (scales) text += str("_scales_", info(*scales).ir_name);
  if (zeros) text += str("_zeros_", info(*zeros).ir_name);
  if (is_indirect) text += "_indirect";
  return has_native_width ? text : str(text, "_width_", panel_vectors(), "x", lanes());
}

}  // namespace supple::schedule::cpu
