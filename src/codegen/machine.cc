#include "codegen/machine.h"

#include <dmlc/logging.h>
#include <llvm/IR/IRBuilder.h>
#include <llvm/IR/InstIterator.h>
#include <llvm/IR/IntrinsicInst.h>
#include <llvm/IR/LegacyPassManager.h>
#include <llvm/IR/Module.h>
#include <llvm/IR/Verifier.h>
#include <llvm/MC/TargetRegistry.h>
#include <llvm/Pass.h>
#include <llvm/Passes/PassBuilder.h>
#include <llvm/Support/CommandLine.h>
#include <llvm/Support/TargetSelect.h>
#include <llvm/Target/TargetMachine.h>
#include <llvm/Transforms/Utils/Cloning.h>

#include <mutex>

#include "shape/interruption.h"

namespace supple::codegen {
namespace {

/// Schedules have already vectorized and unrolled, so this only tidies up.
constexpr std::string_view kPipeline =
    "sroa,early-cse<memssa>,instcombine<no-verify-fixpoint>,simplifycfg,loop-mssa(licm)";

/// A GPU has vectors only in its loads and stores.
constexpr std::string_view kGpuPipeline =
    "sroa,scalarize-masked-mem-intrin,scalarizer,early-cse<memssa>,"
    "instcombine<no-verify-fixpoint>,simplifycfg,loop-mssa(licm)";

constexpr unsigned kLoopAlignment = 32;

void set_option(const char* name, bool value) {
  auto* option = llvm::cl::getRegisteredOptions().lookup(name);
  CHECK(option) << name;
  static_cast<llvm::cl::opt<bool>*>(option)->setInitialValue(value);
}

void initialize_targets() {
  LLVMInitializeX86TargetInfo();
  LLVMInitializeX86Target();
  LLVMInitializeX86TargetMC();
  LLVMInitializeX86AsmPrinter();
  LLVMInitializeAArch64TargetInfo();
  LLVMInitializeAArch64Target();
  LLVMInitializeAArch64TargetMC();
  LLVMInitializeAArch64AsmPrinter();
  LLVMInitializeNVPTXTargetInfo();
  LLVMInitializeNVPTXTarget();
  LLVMInitializeNVPTXTargetMC();
  LLVMInitializeNVPTXAsmPrinter();
  // This pass takes cubic time over the long sums of a shape function, and finds nothing in
  // kernels.
  set_option("x86-machine-combiner", false);
  set_option("nvptx-short-ptr", true);  // An address in shared memory takes one register.
}

const llvm::Target& backend_for(const llvm::Triple& triple) {
  static std::once_flag initialized;
  std::call_once(initialized, initialize_targets);
  std::string error;
  const llvm::Target* backend = llvm::TargetRegistry::lookupTarget(triple, error);
  CHECK(backend) << error;
  return *backend;
}

/// Later GPUs run the PTX of earlier ones, and no schedule uses anything newer.
std::unique_ptr<llvm::TargetMachine> make_machine(const target::Gpu& gpu) {
  const llvm::Triple triple("nvptx64-nvidia-cuda");
  const bool is_hopper = gpu.sm >= 90;
  return std::unique_ptr<llvm::TargetMachine>(backend_for(triple).createTargetMachine(
      triple, is_hopper ? "sm_90" : "sm_80", is_hopper ? "+ptx78" : "+ptx70", {}, std::nullopt));
}

std::unique_ptr<llvm::TargetMachine> make_machine(const target::Target& target) {
  const bool x86 = target.arch == target::Arch::X86_64;
  const llvm::Triple triple(x86 ? "x86_64-unknown-linux-gnu" : "aarch64-unknown-linux-gnu");

  // A second, 32-bit path beside each 64-bit division pays only on old processors.
  std::string features = x86 ? "-idivq-to-divl" : "";
  for (const std::string& name : target.features)
    features += (features.empty() ? "+" : ",+") + name;
  llvm::TargetOptions options;
  options.LoopAlignment = kLoopAlignment;
  return std::unique_ptr<llvm::TargetMachine>(backend_for(triple).createTargetMachine(
      triple, x86 ? "x86-64" : "generic", features, options, llvm::Reloc::PIC_, std::nullopt,
      llvm::CodeGenOptLevel::Default));
}

void add_attributes(llvm::Function& function, const target::Target& target) {
  function.setDoesNotThrow();
  if (target.arch != target::Arch::X86_64) return;
  if (target.has("avx512f")) {
    function.addFnAttr("tune-cpu", "x86-64-v4");
    function.addFnAttr("prefer-vector-width", "512");
    function.addFnAttr("min-legal-vector-width", "512");
  } else {
    function.addFnAttr("tune-cpu", target.has("avx2") ? "x86-64-v3" : "generic");
  }
}

/// Turns a masked store of one known lane into a plain one. LLVM 22 does that itself on x86, but
/// with AVX-512 it forgets a truncation that it has merged into the store, and writes too much.
void unmask_single_lane(llvm::Instruction& instruction) {
  auto* store = llvm::dyn_cast<llvm::IntrinsicInst>(&instruction);
  if (!store || store->getIntrinsicID() != llvm::Intrinsic::masked_store) return;
  const auto* mask = llvm::dyn_cast<llvm::Constant>(store->getArgOperand(2));
  if (!mask) return;
  std::vector<unsigned> active;
  for (unsigned lane = 0; const llvm::Constant* bit = mask->getAggregateElement(lane); ++lane) {
    if (bit->isOneValue()) active.push_back(lane);
  }
  if (active.size() != 1) return;
  llvm::IRBuilder<> ir(store);
  llvm::Value* value = ir.CreateExtractElement(store->getArgOperand(0), active[0]);
  llvm::Value* address =
      ir.CreateConstGEP1_32(value->getType(), store->getArgOperand(1), active[0]);
  ir.CreateAlignedStore(value, address, llvm::Align(1));
  store->eraseFromParent();
}

std::unique_ptr<llvm::Module> make_module(llvm::LLVMContext& context,
                                          const llvm::TargetMachine& machine) {
  context.setDiscardValueNames(true);
  auto module = std::make_unique<llvm::Module>("kernels", context);
  module->setTargetTriple(machine.getTargetTriple());
  module->setDataLayout(machine.createDataLayout());
  return module;
}

void optimize(llvm::Module& module, llvm::TargetMachine& machine, std::string_view pipeline) {
  // LLVM ends the process on a malformed module. This makes it an error that can be reported.
  std::string problems;
  llvm::raw_string_ostream report(problems);
  CHECK(!llvm::verifyModule(module, &report)) << problems;

  llvm::PassInstrumentationCallbacks callbacks;
  callbacks.registerShouldRunOptionalPassCallback([](auto&&...) { return !is_interrupted(); });
  llvm::LoopAnalysisManager loops;
  llvm::FunctionAnalysisManager functions;
  llvm::CGSCCAnalysisManager call_graph;
  llvm::ModuleAnalysisManager modules;
  llvm::PassBuilder builder(&machine, {}, std::nullopt, &callbacks);
  builder.registerModuleAnalyses(modules);
  builder.registerCGSCCAnalyses(call_graph);
  builder.registerFunctionAnalyses(functions);
  builder.registerLoopAnalyses(loops);
  builder.crossRegisterProxies(loops, functions, call_graph, modules);

  llvm::ModulePassManager passes;
  llvm::cantFail(builder.parsePassPipeline(passes, pipeline));
  passes.run(module, modules);
  interruption_point();

  // The marks that keep buffers apart allow hoisting loads, but not scheduling them after stores.
  for (llvm::Function& function : module) {
    for (llvm::Instruction& instruction :
         llvm::make_early_inc_range(llvm::instructions(function))) {
      instruction.setMetadata(llvm::LLVMContext::MD_tbaa, nullptr);
      unmask_single_lane(instruction);
    }
  }
}

/// No exception may pass through LLVM. So after an interruption, this pass marks the functions that
/// are still to come as defined elsewhere, which the code generator skips.
class SkipRestIfInterrupted : public llvm::FunctionPass {
 public:
  SkipRestIfInterrupted() : FunctionPass(identity) {}

  void getAnalysisUsage(llvm::AnalysisUsage& usage) const override { usage.setPreservesAll(); }

  bool runOnFunction(llvm::Function& done) override {
    if (!is_interrupted()) return false;
    const auto next = std::next(done.getIterator());
    for (llvm::Function& function : llvm::make_range(next, done.getParent()->end())) {
      if (!function.isDeclaration())
        function.setLinkage(llvm::Function::AvailableExternallyLinkage);
    }
    return false;
  }

 private:
  static inline char identity = 0;
};

std::string generate(llvm::Module& module, llvm::TargetMachine& machine,
                     llvm::CodeGenFileType kind) {
  llvm::SmallString<0> bytes;
  llvm::raw_svector_ostream out(bytes);
  llvm::legacy::PassManager passes;
  CHECK(!machine.addPassesToEmitFile(passes, out, nullptr, kind)) << "LLVM cannot emit code";
  passes.add(new SkipRestIfInterrupted);
  passes.run(module);
  interruption_point();
  return std::string(bytes);
}

}  // namespace

Object compile_module(const target::Target& target, const std::function<void(llvm::Module&)>& fill,
                      bool with_assembly) {
  const std::unique_ptr<llvm::TargetMachine> machine = make_machine(target);
  llvm::LLVMContext context;
  const std::unique_ptr<llvm::Module> module = make_module(context, *machine);
  fill(*module);
  for (llvm::Function& function : *module) {
    if (!function.isDeclaration()) add_attributes(function, target);
  }
  optimize(*module, *machine, kPipeline);
  Object object;
  if (with_assembly) {
    object.assembly =
        generate(*llvm::CloneModule(*module), *machine, llvm::CodeGenFileType::AssemblyFile);
  }
  object.bytes = generate(*module, *machine, llvm::CodeGenFileType::ObjectFile);
  return object;
}

std::string compile_ptx(const target::Gpu& gpu, const std::function<void(llvm::Module&)>& fill) {
  const std::unique_ptr<llvm::TargetMachine> machine = make_machine(gpu);
  llvm::LLVMContext context;
  const std::unique_ptr<llvm::Module> module = make_module(context, *machine);
  fill(*module);
  optimize(*module, *machine, kGpuPipeline);
  return generate(*module, *machine, llvm::CodeGenFileType::AssemblyFile);
}

}  // namespace supple::codegen
