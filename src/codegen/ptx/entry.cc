#include "codegen/ptx/entry.h"

#include <dmlc/logging.h>
#include <llvm/IR/IntrinsicsNVPTX.h>
#include <llvm/IR/Module.h>

#include <cstddef>
#include <utility>

#include "codegen/arithmetic.h"
#include "codegen/dims.h"
#include "codegen/services.h"
#include "codegen/stmts.h"
#include "format/abi.h"

namespace supple::codegen::ptx {
namespace {

namespace gpu = kernel::gpu;
namespace intrinsic = llvm::Intrinsic;

constexpr unsigned kGlobalSpace = 1;
constexpr unsigned kSharedSpace = 3;

/// The block's dynamic shared memory. Its name is the entry's own, so that modules can be joined.
Value* shared_memory(Emitter& e) {
  auto* memory = new llvm::GlobalVariable(e.module(), llvm::ArrayType::get(e.ir.getInt8Ty(), 0),
                                          /*isConstant=*/false, llvm::GlobalValue::ExternalLinkage,
                                          nullptr, e.function->getName() + "_shared", nullptr,
                                          llvm::GlobalValue::NotThreadLocal, kSharedSpace);
  memory->setAlignment(llvm::Align(gpu::kVectorBytes));
  return memory;
}

}  // namespace

void emit_launch(Emitter& e, const gpu::Launch& launch) {
  llvm::IRBuilder<>& ir = e.ir;
  std::vector<Value*> arguments;
  for (const kernel::Buffer& buffer : launch.entry.buffers) {
    arguments.push_back(emit_address(e, buffer, 0).base.value);
  }
  for (const Dim& scalar : launch.entry.scalars) arguments.push_back(emit_dim(e, scalar));
  for (const Dim& divisor : launch.divisors) {
    arguments.push_back(emit_binary(e, kernel::BinaryOp::Div, DType::U64, ir.getInt64(UINT64_MAX),
                                    emit_dim(e, divisor)));
  }
  Value* one = ir.getInt64(1);
  call_service(
      e, offsetof(vm::Context, launch), ir.getVoidTy(),
      {ir.CreateGlobalString(launch.entry.name),
       word_array(e, {emit_dim(e, launch.blocks), one, one}), ir.getInt64(launch.threads),
       ir.getInt64(launch.shared_bytes), word_array(e, arguments), ir.getInt64(arguments.size())});
}

void emit_entry(llvm::Module& module, const target::Target& target, const gpu::Launch& launch) {
  const kernel::Function& entry = launch.entry;
  llvm::LLVMContext& context = module.getContext();
  const size_t count = entry.buffers.size() + entry.scalars.size() + launch.divisors.size() + 2;
  const std::vector<llvm::Type*> words(count, llvm::Type::getInt64Ty(context));
  llvm::Function* function =
      llvm::Function::Create(llvm::FunctionType::get(llvm::Type::getVoidTy(context), words, false),
                             llvm::Function::ExternalLinkage, entry.name, module);
  function->setCallingConv(llvm::CallingConv::PTX_Kernel);
  function->addFnAttr("nvvm.reqntid", str(launch.threads));
  // Without even a 1 here, ptxas may spill a few registers to fit one more block.
  function->addFnAttr("nvvm.minctasm", str(launch.least_resident));

  Emitter e(function, target);
  llvm::IRBuilder<>& ir = e.ir;
  llvm::Argument* next = function->arg_begin();
  const auto pointer = [&] { return ir.CreateIntToPtr(next++, ir.getPtrTy(kGlobalSpace)); };
  for (const kernel::Buffer& buffer : entry.buffers) e.buffers.emplace_back(buffer, pointer());
  for (const Dim& scalar : entry.scalars) e.bind(scalar, next++);
  Device& device = e.device.emplace();
  for (const Dim& divisor : launch.divisors) device.reciprocals.emplace(divisor, next++);
  device.failure = pointer();
  device.tag = next;

  for (const auto& [symbol, id] : {std::pair(launch.block, intrinsic::nvvm_read_ptx_sreg_ctaid_x),
                                   std::pair(launch.thread, intrinsic::nvvm_read_ptx_sreg_tid_x)}) {
    llvm::CallInst* number = ir.CreateIntrinsic(id, {});
    const int64_t last = std::min<int64_t>(symbol.range().max, INT32_MAX - 1);
    number->addRangeRetAttr({llvm::APInt(32, 0), llvm::APInt(32, last + 1)});
    e.bind(symbol, ir.CreateZExt(number, ir.getInt64Ty()));
  }
  Value* shared = launch.shared.empty() ? nullptr : shared_memory(e);
  for (const auto& [buffer, offset] : launch.shared) {
    e.buffers.emplace_back(buffer, ir.CreateConstGEP1_32(ir.getInt8Ty(), shared, offset));
  }
  emit_body(e, entry.body);
  ir.CreateRetVoid();
}

void emit_failure(Emitter& e, int check, std::span<Value* const> values) {
  llvm::IRBuilder<>& ir = e.ir;
  CHECK_LE(std::ssize(values), vm::DeviceFailure::kMostValues);
  const auto field = [&](size_t offset) {
    return ir.CreateConstGEP1_64(ir.getInt8Ty(), e.device->failure, offset);
  };
  const auto relaxed = llvm::AtomicOrdering::Monotonic;
  Value* swap = ir.CreateAtomicCmpXchg(field(offsetof(vm::DeviceFailure, tag)), ir.getInt64(0),
                                       e.device->tag, {}, relaxed, relaxed);
  e.branch(ir.CreateExtractValue(swap, 1), [&]() -> Value* {
    ir.CreateStore(ir.getInt64(check), field(offsetof(vm::DeviceFailure, check)));
    ir.CreateStore(ir.getInt64(values.size()), field(offsetof(vm::DeviceFailure, count)));
    for (size_t i = 0; i < values.size(); ++i) {
      ir.CreateStore(values[i], field(offsetof(vm::DeviceFailure, values) + i * sizeof(int64_t)));
    }
    return nullptr;
  });
}

}  // namespace supple::codegen::ptx
