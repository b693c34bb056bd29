#include "codegen/ptx/steps.h"

#include <dmlc/logging.h>
#include <llvm/IR/IntrinsicsNVPTX.h>

#include <cstddef>

#include "codegen/arithmetic.h"
#include "codegen/dims.h"
#include "codegen/ptx/arithmetic.h"
#include "codegen/ptx/entry.h"
#include "codegen/services.h"
#include "format/abi.h"

namespace supple::codegen::ptx {
namespace {

namespace gpu = kernel::gpu;
namespace intrinsic = llvm::Intrinsic;

// On the host.

void emit(Emitter& e, const gpu::Temporary& temporary) {
  Value* bytes = emit_dim(e, temporary.elements * size_of(temporary.buffer->type));
  e.buffers.emplace_back(temporary.buffer, call_service(e, offsetof(vm::Context, device_scratch),
                                                        e.ir.getPtrTy(), {bytes}));
}

void emit(Emitter& e, const gpu::Counters& counters) {
  e.buffers.emplace_back(counters.buffer, call_service(e, offsetof(vm::Context, device_counters),
                                                       e.ir.getPtrTy(), {}));
}

void emit(Emitter& e, const gpu::Launch& launch) { emit_launch(e, launch); }

// In an entry.

Value* address_of(Emitter& e, const kernel::Pointer& pointer) {
  return emit_address(e, pointer.buffer, pointer.offset).base.value;
}

Value* slot_of(Emitter& e, const kernel::Variable& variable) {
  return e.variables.at(variable.get()).value;
}

Value* value_of(Emitter& e, const kernel::Variable& variable) {
  return e.ir.CreateLoad(e.type_of(variable->type), slot_of(e, variable));
}

void assign_fields(Emitter& e, const std::vector<kernel::Variable>& variables, Value* fields) {
  for (unsigned i = 0; i < variables.size(); ++i) {
    e.ir.CreateStore(e.ir.CreateExtractValue(fields, i), slot_of(e, variables[i]));
  }
}

void emit(Emitter& e, const gpu::Barrier& /*barrier*/) {
  e.ir.CreateIntrinsic(intrinsic::nvvm_barrier_cta_sync_aligned_all, {e.ir.getInt32(0)});
}

/// `value` as the thread has it whose number differs from this one's in the bits of `flipped`.
Value* exchange(Emitter& e, Value* value, int flipped) {
  llvm::IRBuilder<>& ir = e.ir;
  llvm::IntegerType* integer = ir.getIntNTy(value->getType()->getPrimitiveSizeInBits());
  Value* bits = ir.CreateBitCast(value, integer);
  Value* result = llvm::ConstantInt::get(integer, 0);
  for (unsigned shift = 0; shift < integer->getBitWidth(); shift += 32) {
    Value* word = ir.CreateZExtOrTrunc(ir.CreateLShr(bits, shift), ir.getInt32Ty());
    word = ir.CreateIntrinsic(
        intrinsic::nvvm_shfl_sync_bfly_i32,
        {ir.getInt32(UINT32_MAX), word, ir.getInt32(flipped), ir.getInt32(gpu::kWarp - 1)});
    result = ir.CreateOr(ir.CreateShl(ir.CreateZExtOrTrunc(word, integer), shift), result);
  }
  return ir.CreateBitCast(result, value->getType());
}

void emit(Emitter& e, const gpu::AcrossThreads& across) {
  Value* value = value_of(e, across.variable);
  for (int half = across.width / 2; half > 0; half /= 2) {
    value = emit_binary(e, across.op, across.variable->type, value, exchange(e, value, half));
  }
  e.ir.CreateStore(value, slot_of(e, across.variable));
}

void emit(Emitter& e, const gpu::QuickExp& exp) {
  auto* slot = llvm::cast<llvm::AllocaInst>(slot_of(e, exp.variable));
  e.ir.CreateStore(quick_exp(e, e.ir.CreateLoad(slot->getAllocatedType(), slot)), slot);
}

void emit(Emitter& e, const gpu::Raise& raise) {
  Value* element = address_of(e, raise.element);
  e.ir.CreateAtomicRMW(llvm::AtomicRMWInst::Max, element, emit_dim(e, raise.value), {},
                       llvm::AtomicOrdering::Monotonic);
}

void emit(Emitter& e, const gpu::Arrive& arrive) {
  llvm::IRBuilder<>& ir = e.ir;
  const llvm::SyncScope::ID device = ir.getContext().getOrInsertSyncScopeID("device");
  Value* counter = address_of(e, arrive.counter);
  Value* last = ir.CreateTrunc(emit_dim(e, arrive.count - 1), ir.getInt32Ty());
  ir.CreateFence(llvm::AtomicOrdering::AcquireRelease, device);
  Value* earlier = ir.CreateAtomicRMW(llvm::AtomicRMWInst::UIncWrap, counter, last, {},
                                      llvm::AtomicOrdering::Monotonic, device);
  ir.CreateFence(llvm::AtomicOrdering::AcquireRelease, device);
  ir.CreateStore(earlier, slot_of(e, arrive.earlier));
}

void emit(Emitter& e, const gpu::Copy& copy) {
  llvm::IRBuilder<>& ir = e.ir;
  Value* is_real = emit_condition(e, copy.is_real);
  Value* from = address_of(e, copy.from);
  Value* bytes = ir.CreateSelect(is_real, ir.getInt32(gpu::kVectorBytes), ir.getInt32(0));
  ir.CreateIntrinsic(intrinsic::nvvm_cp_async_cg_shared_global_16_s,
                     {address_of(e, copy.to), from, bytes});
}

void emit(Emitter& e, const gpu::CommitCopies& /*commit*/) {
  e.ir.CreateIntrinsic(intrinsic::nvvm_cp_async_commit_group, {});
}

void emit(Emitter& e, const gpu::AwaitCopies& await) {
  e.ir.CreateIntrinsic(intrinsic::nvvm_cp_async_wait_group, {e.ir.getInt32(await.pending)});
}

void emit(Emitter& e, const gpu::LoadMatrices& load) {
  Value* row = address_of(e, load.row);
  const intrinsic::ID id = load.transposed ? intrinsic::nvvm_ldmatrix_sync_aligned_m8n8_x4_trans_b16
                                           : intrinsic::nvvm_ldmatrix_sync_aligned_m8n8_x4_b16;
  assign_fields(e, load.pairs, e.ir.CreateIntrinsic(id, {row->getType()}, {row}));
}

void emit(Emitter& e, const gpu::MultiplyMatrices& product) {
  llvm::IRBuilder<>& ir = e.ir;
  std::vector<Value*> arguments;
  for (const auto* operand : {&product.a, &product.b}) {
    for (const kernel::Variable& variable : *operand) {
      Value* part = value_of(e, variable);
      if (product.type == DType::F32) part = ir.CreateIntrinsic(intrinsic::nvvm_f2tf32_rna, {part});
      if (product.type == DType::F16) {
        part = ir.CreateBitCast(part, llvm::FixedVectorType::get(ir.getHalfTy(), 2));
      }
      arguments.push_back(part);
    }
  }
  for (const kernel::Variable& sum : product.sums) arguments.push_back(value_of(e, sum));
  intrinsic::ID id = intrinsic::nvvm_mma_m16n8k8_row_col_tf32;
  if (product.type == DType::F16) id = intrinsic::nvvm_mma_m16n8k16_row_col_f32_f32;
  if (product.type == DType::BF16) id = intrinsic::nvvm_mma_m16n8k16_row_col_bf16;
  assign_fields(e, product.sums, ir.CreateIntrinsic(id, arguments));
}

}  // namespace

void emit_step(Emitter& e, const gpu::Step& step) {
  CHECK(!e.gang || std::holds_alternative<gpu::QuickExp>(step.kind)) << "it cannot be in lanes";
  std::visit([&](const auto& node) { emit(e, node); }, step.kind);
}

}  // namespace supple::codegen::ptx
