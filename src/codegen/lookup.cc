#include "codegen/lookup.h"

#include <llvm/Analysis/VectorUtils.h>
#include <llvm/IR/IntrinsicsX86.h>

#include "codegen/dims.h"

namespace supple::codegen {
namespace {

namespace intrinsic = llvm::Intrinsic;

Value* load_part(Emitter& e, const kernel::Buffer& table, int offset, llvm::Type* element) {
  constexpr int kElements = 16;
  return e.ir.CreateAlignedLoad(llvm::FixedVectorType::get(element, kElements),
                                emit_address(e, table, offset).base.value, llvm::Align(1));
}

Value* like(Value* x, uint64_t value) { return llvm::ConstantInt::get(x->getType(), value); }

/// For 16 bytes: each picks one of 64 words, and then its place in that.
Value* by_words(Emitter& e, const kernel::Buffer& table, Value* bytes) {
  llvm::IRBuilder<>& ir = e.ir;
  Value* entries = ir.CreateZExt(bytes, bytes->getType()->getWithNewBitWidth(32));
  const auto half = [&](int offset) {
    return ir.CreateIntrinsic(
        entries->getType(), intrinsic::x86_avx512_vpermi2var_d_512,
        {load_part(e, table, offset, ir.getInt32Ty()), ir.CreateLShr(entries, 2),
         load_part(e, table, offset + 64, ir.getInt32Ty())});
  };
  Value* low = half(0);
  Value* words = ir.CreateSelect(ir.CreateICmpULT(entries, like(entries, 128)), low, half(128));
  return ir.CreateTrunc(ir.CreateLShr(words, ir.CreateShl(ir.CreateAnd(entries, 3), 3)),
                        bytes->getType());
}

/// For 16 or 32 bytes: a shuffle for each row of 16 entries. It gives zero where the highest bit of
/// its index is set, and the saturating sum sets that for the bytes of all other rows.
Value* by_rows(Emitter& e, const kernel::Buffer& table, Value* bytes, int width) {
  llvm::IRBuilder<>& ir = e.ir;
  std::vector<int> repeated(width);
  for (int lane = 0; lane < width; ++lane) repeated[lane] = lane % 16;
  Value* found = like(bytes, 0);
  for (int offset = 0; offset < 256; offset += 16) {
    Value* row = ir.CreateShuffleVector(load_part(e, table, offset, ir.getInt8Ty()), repeated);
    Value* index = ir.CreateBinaryIntrinsic(intrinsic::uadd_sat, ir.CreateXor(bytes, offset),
                                            like(bytes, 0x70));
    const intrinsic::ID id =
        width == 16 ? intrinsic::x86_ssse3_pshuf_b_128 : intrinsic::x86_avx2_pshuf_b;
    found = ir.CreateOr(found, ir.CreateIntrinsic(bytes->getType(), id, {row, index}));
  }
  return found;
}

}  // namespace

Value* emit_lookup(Emitter& e, const kernel::Buffer& table, Value* bytes) {
  const int lanes = e.gang->width;
  if (e.device || !e.target.has("avx2") || lanes % 16 != 0) return nullptr;
  const bool has_words = e.target.has("avx512f");
  const int width = has_words || lanes % 32 != 0 ? 16 : 32;
  std::vector<Value*> parts;
  for (int first = 0; first < lanes; first += width) {
    Value* some = e.ir.CreateShuffleVector(bytes, llvm::createSequentialMask(first, width, 0));
    parts.push_back(has_words ? by_words(e, table, some) : by_rows(e, table, some, width));
  }
  return parts.size() == 1 ? parts[0] : llvm::concatenateVectors(e.ir, parts);
}

}  // namespace supple::codegen
