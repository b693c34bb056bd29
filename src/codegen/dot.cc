// x86's vpmaddubsw saturates the sum of two products at 16 bits, so it takes only 4-bit parts.

#include "codegen/dot.h"

#include <llvm/IR/IntrinsicsAArch64.h>
#include <llvm/IR/IntrinsicsX86.h>

namespace supple::codegen {
namespace {

namespace intrinsic = llvm::Intrinsic;

struct Instruction {
  DType part;
  int lanes;
  std::string_view feature;  ///< Empty for what every x86-64 has.
  intrinsic::ID id;
};

constexpr auto kInstructions = std::to_array<Instruction>({
    {DType::U8, 16, "avx512vnni", intrinsic::x86_avx512_vpdpbusd_512},
    {DType::U8, 8, "avx512vnni", intrinsic::x86_avx512_vpdpbusd_256},
    {DType::U8, 8, "avxvnni", intrinsic::x86_avx512_vpdpbusd_256},
    {DType::I8, 4, "dotprod", intrinsic::aarch64_neon_sdot},
    {DType::U4, 16, "avx512bw", intrinsic::x86_avx512_pmaddubs_w_512},
    {DType::U4, 8, "avx2", intrinsic::x86_avx2_pmadd_ub_sw},
    {DType::I16, 16, "avx512bw", intrinsic::x86_avx512_pmaddw_d_512},
    {DType::I16, 8, "avx2", intrinsic::x86_avx2_pmadd_wd},
    {DType::I16, 4, "", intrinsic::x86_sse2_pmadd_wd},
});

const Instruction* instruction_for(const target::Target& target, DType part, int lanes) {
  for (const Instruction& one : kInstructions) {
    const bool is_offered =
        one.feature.empty() ? target.arch == target::Arch::X86_64 : target.has(one.feature);
    if (one.part == part && one.lanes == lanes && is_offered) return &one;
  }
  return nullptr;
}

}  // namespace

Value* emit_dot(Emitter& e, DType part, Value* a, Value* b, Value* c) {
  llvm::IRBuilder<>& ir = e.ir;
  e.unify({&a, &b, &c});
  const int lanes = is_varying(c) ? e.gang->width : 1;
  const int part_bits = 8 * static_cast<int>(size_of(part));
  const int sum_bits = part == DType::U4 ? 16 : 32;
  const auto vector_of = [&](int count, int bits) {
    return llvm::FixedVectorType::get(ir.getIntNTy(bits), count);
  };
  const int parts = lanes * 32 / part_bits;
  const int sums = lanes * 32 / sum_bits;
  Value* left = ir.CreateBitCast(a, vector_of(parts, part_bits));
  Value* right = ir.CreateSExt(ir.CreateBitCast(b, vector_of(parts, 8)), left->getType());
  Value* total = ir.CreateBitCast(c, vector_of(sums, sum_bits));
  if (const Instruction* native = instruction_for(e.target, part, lanes)) {
    if (part_bits == 8 && sum_bits == 32)
      return ir.CreateIntrinsic(c->getType(), native->id, {c, left, right});
    total = ir.CreateAdd(total, ir.CreateIntrinsic(total->getType(), native->id, {left, right}));
    return ir.CreateBitCast(total, c->getType());
  }
  llvm::Type* wide = vector_of(parts, sum_bits);
  Value* products =
      ir.CreateMul(ir.CreateIntCast(left, wide, is_signed(part)), ir.CreateSExt(right, wide));
  for (int first = 0; first < parts / sums; ++first) {
    std::vector<int> picks(sums);
    for (int sum = 0; sum < sums; ++sum) picks[sum] = sum * (parts / sums) + first;
    total = ir.CreateAdd(total, ir.CreateShuffleVector(products, picks));
  }
  return ir.CreateBitCast(total, c->getType());
}

}  // namespace supple::codegen
