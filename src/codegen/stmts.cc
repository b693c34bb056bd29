#include "codegen/stmts.h"

#include <dmlc/logging.h>
#include <llvm/IR/Module.h>

#include <cstddef>

#include "codegen/dims.h"
#include "codegen/exprs.h"
#include "codegen/memory.h"
#include "codegen/ptx/steps.h"
#include "codegen/services.h"
#include "format/abi.h"

namespace supple::codegen {
namespace {

constexpr int64_t kScratchAlignment = 64;

/// `body` as the arm of a branch.
Emitter::Code arm(Emitter& e, const kernel::Body& body) {
  return [&e, &body]() -> Value* {
    emit_body(e, body);
    return nullptr;
  };
}

/// Emits `code` where `count` is positive.
void if_positive(Emitter& e, const Dim& count, const std::function<void()>& code) {
  e.branch(emit_condition(e, gt(count, 0)), [&]() -> Value* {
    code();
    return nullptr;
  });
}

llvm::Function* declare_helper(llvm::Module& module, const kernel::Function& helper) {
  llvm::IRBuilder<> ir(module.getContext());
  std::vector<llvm::Type*> parameters(helper.buffers.size(), ir.getPtrTy());
  parameters.insert(parameters.end(), helper.scalars.size(), ir.getInt64Ty());
  parameters.push_back(ir.getPtrTy());
  auto* signature = llvm::FunctionType::get(ir.getVoidTy(), parameters, false);
  // The prefix keeps helpers apart from kernels and from the C library.
  auto* function = llvm::cast<llvm::Function>(
      module.getOrInsertFunction("helper." + helper.name, signature).getCallee());
  CHECK(function->getFunctionType() == signature) << "two helpers are named " << helper.name;
  function->setVisibility(llvm::GlobalValue::HiddenVisibility);
  function->addFnAttr(llvm::Attribute::NoInline);
  function->setDoesNotThrow();
  return function;
}

void emit_return(Emitter& e) {
  if (e.function->getReturnType()->isVoidTy()) {
    e.ir.CreateRetVoid();
  } else {
    e.ir.CreateRet(context_field(e, e.ir.getInt64Ty(), offsetof(vm::Context, status)));
  }
}

/// Binds `buffers`, then `scalars`, to the words from `words` on.
void unpack(Emitter& e, Value* words, std::span<const kernel::Buffer> buffers,
            std::span<const Dim> scalars) {
  size_t position = 0;
  const auto next = [&](llvm::Type* type) {
    return e.ir.CreateLoad(type, word_address(e, words, position++));
  };
  for (const kernel::Buffer& buffer : buffers)
    e.buffers.emplace_back(buffer, next(e.ir.getPtrTy()));
  for (const Dim& scalar : scalars) e.bind(scalar, next(e.ir.getInt64Ty()));
}

/// Where each scratch buffer starts, and last where they end, in bytes.
Shape scratch_offsets(const kernel::Parallel& loop) {
  Shape offsets{0};
  for (const auto& [buffer, elements] : loop.scratch) {
    const Dim bytes = max(elements, 0) * size_of(buffer->type);
    offsets.push_back(offsets.back() + round_up(bytes, kScratchAlignment));
  }
  return offsets;
}

/// The function for one step of `loop`. Its closure holds the context, `buffers` and `symbols`.
llvm::Function* emit_task(Emitter& caller, const kernel::Parallel& loop,
                          std::span<const kernel::Buffer> buffers, std::span<const Dim> symbols) {
  llvm::Type* pointer = caller.ir.getPtrTy();
  auto* signature = llvm::FunctionType::get(caller.ir.getVoidTy(),
                                            {pointer, caller.ir.getInt64Ty(), pointer}, false);
  llvm::Function* task =
      llvm::Function::Create(signature, llvm::Function::InternalLinkage,
                             caller.function->getName() + ".task", caller.module());
  Emitter e(task, caller.target);
  e.context = e.ir.CreateLoad(pointer, task->getArg(0));
  unpack(e, word_address(e, task->getArg(0), 1), buffers, symbols);
  e.bind(loop.symbol, task->getArg(1));
  const Shape offsets = scratch_offsets(loop);
  for (size_t i = 0; i < loop.scratch.size(); ++i) {
    e.buffers.emplace_back(loop.scratch[i].buffer,
                           e.ir.CreatePtrAdd(task->getArg(2), emit_dim(e, offsets[i])));
  }
  emit_body(e, loop.body);
  emit_return(e);
  return task;
}

void emit(Emitter& e, const kernel::Parallel& loop) {
  llvm::IRBuilder<>& ir = e.ir;
  CHECK(!e.gang) << "a parallel loop inside lanes";
  if (loop.extent == 1 && loop.scratch.empty()) {
    e.scoped([&] {
      e.bind(loop.symbol, ir.getInt64(0));
      return arm(e, loop.body)();
    });
    return;
  }
  // Capturing all that is in scope costs a few stores. The task's unused loads are dropped.
  std::vector<kernel::Buffer> buffers;
  Shape symbols;
  std::vector<Value*> captured{e.context};
  for (const auto& [buffer, address] : e.buffers) {
    buffers.push_back(buffer);
    captured.push_back(address);
  }
  for (const Scope& scope : e.scopes) {
    symbols.insert(symbols.end(), scope.symbols.begin(), scope.symbols.end());
  }
  for (const Dim& symbol : symbols) captured.push_back(emit_dim(e, symbol));

  if_positive(e, loop.extent, [&] {
    Value* closure = word_array(e, captured);
    call_service(e, offsetof(vm::Context, parallel_for), ir.getVoidTy(),
                 {emit_task(e, loop, buffers, symbols), closure, emit_dim(e, loop.extent),
                  emit_dim(e, scratch_offsets(loop).back())});
  });
}

/// Marks the loop that has just ended. A barrier keeps its trips from overlapping, so unrolling it
/// would only cost a GPU registers.
void keep_rolled(Emitter& e) {
  llvm::LLVMContext& context = e.ir.getContext();
  llvm::MDNode* hint =
      llvm::MDNode::get(context, llvm::MDString::get(context, "llvm.loop.unroll.disable"));
  llvm::MDNode* loop = llvm::MDNode::getDistinct(context, {nullptr, hint});
  loop->replaceOperandWith(0, loop);
  e.ir.GetInsertBlock()->getSinglePredecessor()->getTerminator()->setMetadata(
      llvm::LLVMContext::MD_loop, loop);
}

void emit(Emitter& e, const kernel::For& loop) {
  if_positive(e, loop.extent, [&] {
    e.loop(loop.symbol, emit_dim(e, loop.extent), [&] { emit_body(e, loop.body); });
    if (std::ranges::any_of(loop.body, kernel::gpu::as<kernel::gpu::Barrier>)) keep_rolled(e);
  });
}

void emit(Emitter& e, const kernel::Lanes& lanes) {
  CHECK(!e.gang) << "lanes do not nest";
  const Dim active = min(lanes.active, lanes.width);
  if_positive(e, active, [&] {
    e.gang = Gang{.width = lanes.width, .last = active - 1, .depth = e.scopes.size() - 1};
    if (active != lanes.width) {
      Value* count = e.ir.CreateTrunc(emit_dim(e, active), e.ir.getInt32Ty());
      e.gang->mask = e.ir.CreateICmpSGT(e.varying(count), e.ramp(1));
    }
    e.bind(lanes.symbol, e.ramp(1));
    e.scopes.back().linear.emplace(lanes.symbol, Linear{0, 1});
    emit_body(e, lanes.body);
    e.gang.reset();
  });
}

void emit(Emitter& e, const kernel::If& branch) {
  e.branch(emit_expr(e, branch.condition), arm(e, branch.yes), arm(e, branch.no));
}

void emit(Emitter& e, const kernel::Let& let) {
  bind_value(e, let.symbol, let.value, emit_expr(e, let.value));
}

/// `value` in as many lanes as `variable` has.
Value* fit(Emitter& e, const kernel::Variable& variable, Value* value) {
  if (!is_varying(value)) {
    return variable->lanes == 1 ? value : e.ir.CreateVectorSplat(variable->lanes, value);
  }
  CHECK_EQ(variable->lanes, e.gang->width) << variable->name << " is given a value for each lane";
  return variable->lanes == 1 ? e.ir.CreateExtractElement(value, uint64_t{0}) : value;
}

void emit(Emitter& e, const kernel::Declare& declare) {
  Value* value = fit(e, declare.variable, emit_expr(e, declare.value));
  Value* slot = e.new_slot(value->getType());
  e.variables.insert_or_assign(declare.variable.get(), Placed{slot, e.scopes.size() - 1});
  e.ir.CreateStore(value, slot);
}

void emit(Emitter& e, const kernel::Assign& assign) {
  const auto found = e.variables.find(assign.variable.get());
  CHECK(found != e.variables.end()) << "variable " << assign.variable->name << " is not declared";
  const Placed slot = found->second;
  Value* value = fit(e, assign.variable, emit_expr(e, assign.value));
  // Nothing can see the inactive lanes of a variable that lives only as long as the gang.
  if (e.gang && e.gang->mask && is_varying(value) && slot.depth < e.gang->depth) {
    value = e.select(e.gang->mask, value, e.ir.CreateLoad(value->getType(), slot.value));
  }
  e.ir.CreateStore(value, slot.value);
}

void emit(Emitter& e, const kernel::Store& store) {
  emit_store(e, store.buffer, store.index, emit_expr(e, store.value));
}

void emit(Emitter& e, const kernel::Prefetch& prefetch) {
  emit_prefetch(e, prefetch.buffer, prefetch.index);
}

void emit(Emitter& e, const kernel::Evaluate& statement) { emit_expr(e, statement.value); }

void emit(Emitter& e, const kernel::Return& /*statement*/) {
  CHECK(!e.gang) << "a return inside lanes";
  emit_return(e);
  e.ir.SetInsertPoint(e.new_block());
}

void emit(Emitter& e, const kernel::Call& call) {
  CHECK(!e.gang) << "a call inside lanes";
  std::vector<Value*> arguments;
  for (const auto& [buffer, offset] : call.buffers) {
    arguments.push_back(emit_address(e, buffer, offset).base.value);
  }
  for (const Dim& scalar : call.scalars) arguments.push_back(emit_dim(e, scalar));
  arguments.push_back(e.context);
  e.ir.CreateCall(declare_helper(e.module(), *call.callee), arguments);
}

void emit(Emitter& e, const kernel::Gpu& gpu) { ptx::emit_step(e, *gpu.step); }

void emit_kernel(llvm::Module& module, const target::Target& target,
                 const kernel::Function& source) {
  llvm::IRBuilder<> ir(module.getContext());
  auto* signature = llvm::FunctionType::get(ir.getInt64Ty(), {ir.getPtrTy(), ir.getPtrTy()}, false);
  Emitter e(llvm::Function::Create(signature, llvm::Function::ExternalLinkage, source.name, module),
            target);
  e.context = e.function->getArg(1);
  unpack(e, e.function->getArg(0), source.buffers, source.scalars);
  emit_body(e, source.body);
  emit_return(e);
}

void emit_helper(llvm::Module& module, const target::Target& target,
                 const kernel::Function& source) {
  Emitter e(declare_helper(module, source), target);
  llvm::Argument* argument = e.function->arg_begin();
  for (const kernel::Buffer& buffer : source.buffers) e.buffers.emplace_back(buffer, argument++);
  for (const Dim& scalar : source.scalars) e.bind(scalar, argument++);
  e.context = argument;
  emit_body(e, source.body);
  emit_return(e);
}

}  // namespace

void emit_body(Emitter& e, const kernel::Body& body) {
  for (const kernel::Stmt& stmt : body)
    std::visit([&](const auto& node) { emit(e, node); }, stmt.kind);
}

void emit_function(llvm::Module& module, const target::Target& target,
                   const kernel::Function& function, Role role) {
  (role == Role::Kernel ? emit_kernel : emit_helper)(module, target, function);
}

}  // namespace supple::codegen
