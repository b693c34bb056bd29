// x86's vpmaddubsw saturates the sum of two products at 16 bits, so it takes only 4-bit parts, and
// bytes whose pairs are known to be small.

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
  bool adds = false;  ///< It takes the sums so far.
};

constexpr auto kInstructions = std::to_array<Instruction>({
    {DType::U8, 16, "avx512vnni", intrinsic::x86_avx512_vpdpbusd_512, true},
    {DType::U8, 8, "avx512vnni", intrinsic::x86_avx512_vpdpbusd_256, true},
    {DType::U8, 8, "avxvnni", intrinsic::x86_avx512_vpdpbusd_256, true},
    {DType::I8, 4, "dotprod", intrinsic::aarch64_neon_sdot, true},
    {DType::U4, 16, "avx512bw", intrinsic::x86_avx512_pmaddubs_w_512},
    {DType::U4, 8, "avx2", intrinsic::x86_avx2_pmadd_ub_sw},
    {DType::I16, 16, "avx512vnni", intrinsic::x86_avx512_vpdpwssd_512, true},
    {DType::I16, 8, "avxvnni", intrinsic::x86_avx512_vpdpwssd_256, true},
    {DType::BF16, 16, "avx512bf16", intrinsic::x86_avx512bf16_dpbf16ps_512, true},
    {DType::BF16, 8, "avx512bf16", intrinsic::x86_avx512bf16_dpbf16ps_256, true},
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

Value* float_dot(Emitter& e, int lanes, Value* a, Value* b, Value* c) {
  llvm::IRBuilder<>& ir = e.ir;
  if (const Instruction* native = instruction_for(e.target, DType::BF16, lanes)) {
    llvm::Type* parts = llvm::FixedVectorType::get(ir.getBFloatTy(), 2 * lanes);
    return ir.CreateIntrinsic(c->getType(), native->id,
                              {c, ir.CreateBitCast(a, parts), ir.CreateBitCast(b, parts)});
  }
  for (const bool is_high : {true, false}) {
    const auto part = [&](Value* word) {
      return ir.CreateBitCast(ir.CreateShl(is_high ? ir.CreateLShr(word, 16) : word, 16),
                              c->getType());
    };
    c = ir.CreateIntrinsic(intrinsic::fmuladd, {c->getType()}, {part(a), part(b), c});
  }
  return c;
}

}  // namespace

Value* emit_dot(Emitter& e, const kernel::Dot& dot, Value* a, Value* b, Value* c) {
  llvm::IRBuilder<>& ir = e.ir;
  e.unify({&a, &b, &c});
  const DType part = dot.part;
  const int lanes = is_varying(c) ? e.gang->width : 1;
  if (part == DType::BF16) return float_dot(e, lanes, a, b, c);
  const int part_bits = 8 * static_cast<int>(size_of(part));
  const int sum_bits = part == DType::U4 ? 16 : 32;
  const auto vector_of = [&](int count, int bits) {
    return llvm::FixedVectorType::get(ir.getIntNTy(bits), count);
  };
  const int parts = lanes * 32 / part_bits;
  const int sums = lanes * 32 / sum_bits;
  Value* left = ir.CreateBitCast(a, vector_of(parts, part_bits));
  const int right_bits = static_cast<int>(b->getType()->getScalarSizeInBits()) * lanes / parts;
  Value* right = ir.CreateSExt(ir.CreateBitCast(b, vector_of(parts, right_bits)), left->getType());
  Value* total = ir.CreateBitCast(c, vector_of(sums, sum_bits));
  if (const Instruction* native = instruction_for(e.target, part, lanes)) {
    if (native->adds) return ir.CreateIntrinsic(c->getType(), native->id, {c, left, right});
    total = ir.CreateAdd(total, ir.CreateIntrinsic(total->getType(), native->id, {left, right}));
    return ir.CreateBitCast(total, c->getType());
  }
  const Instruction* of_bytes = instruction_for(e.target, DType::U4, lanes);
  const Instruction* of_pairs = instruction_for(e.target, DType::I16, lanes);
  if (dot.has_small_pairs && of_bytes && !of_pairs->adds) {
    Value* pairs = ir.CreateIntrinsic(vector_of(2 * lanes, 16), of_bytes->id, {left, right});
    Value* ones = llvm::ConstantInt::get(pairs->getType(), 1);
    return ir.CreateAdd(c, ir.CreateIntrinsic(c->getType(), of_pairs->id, {pairs, ones}));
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
