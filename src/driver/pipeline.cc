// The compiler, from top to bottom. pass_list.cc says which passes there are.

#include "driver/pipeline.h"

#include <dmlc/logging.h>

#include <algorithm>
#include <set>
#include <utility>

#include "codegen/codegen.h"
#include "driver/dump.h"
#include "driver/levels.h"
#include "driver/pass_list.h"
#include "driver/report/report.h"
#include "emit/emit.h"
#include "format/processor.h"
#include "ir/text.h"
#include "ir/verify.h"
#include "ops/definition.h"
#include "passes/passes.h"
#include "schedule/schedule.h"
#include "schedule/work.h"
#include "shape/interruption.h"
#include "supple/vm.h"

namespace supple::driver {
namespace {

emit::KernelInfo describe(const ir::Function& kernel) {
  const schedule::Work work = schedule::work_of(kernel);
  emit::KernelInfo info{.operations = work.operations,
                        .bytes = work.bytes,
                        .workload = work.workload,
                        .rows = work.rows};
  ops::Fusion heaviest = ops::Fusion::Elementwise;
  for (const ir::Var& var : kernel.body.bindings) {
    const ops::Definition& op = ops::definition(*var->as<ir::Apply>());
    if (op.fusion >= heaviest)
      std::tie(heaviest, info.principal) = std::pair(op.fusion, info.failures.size());
    info.failures.push_back(op.failure);
    if (!op.routine) continue;
    const ops::RoutineCall call = op.routine(ops::use_of(var));
    info.routine = call.routine;
    info.routine_scalars = call.scalars.size();
  }
  return info;
}

/// An executable should not ask for instructions that it has no use for.
void drop_unused_features(target::Target& target, const ir::Module& module) {
  std::set<std::string_view> used;
  for (const auto& [name, function] : module.functions) {
    for (const ir::Stage& stage : function.stages) {
      const auto packing = ops::packing_of(stage.anchor);
      if (packing && packing->kernel) used.insert(packing->kernel->feature);
    }
  }
  std::erase_if(target.features, [&](const std::string& feature) {
    return !vm::find_feature(feature)->extends.empty() && !used.contains(feature);
  });
}

/// Whether `program` is what `level` would get too: it has no use for the extensions that `level`
/// lacks.
bool serves(const vm::Program& program, const target::Target& level) {
  return std::ranges::all_of(program.features, std::bind_front(&target::Target::has, level));
}

class Pipeline {
 public:
  Pipeline(ir::Module module, const Settings& settings, target::Target target,
           importer::Remarks remarks = {}, std::filesystem::path dump_folder = {})
      : module_(std::move(module)),
        findings_{.remarks = std::move(remarks)},
        settings_(settings),
        options_(settings.options),
        target_(std::move(target)),
        dump_(std::move(dump_folder)) {
    dump("input");
    verify_after("input", module_);
    findings_.dims = passes::find_input_dims(module_);
  }

  void optimize() { run(optimizing_passes(settings_, target_)); }
  void lower() { run(lowering_passes(settings_, target_)); }

  emit::Emitted assemble() {
    drop_unused_features(target_, module_);
    const schedule::Options scheduling{target_, options_.optimize, options_.residue_variants,
                                       settings_.tuning};
    std::map<std::string, emit::KernelInfo> descriptions;
    std::vector<kernel::Function> kernels;
    for (const auto& [name, function] : module_.functions) {
      if (!function.is_kernel) continue;
      interruption_point();
      descriptions[name] = describe(function);
      if (!descriptions[name].routine)
        kernels.push_back(schedule::schedule_kernel(function, scheduling));
    }
    emit::Emitted emitted = emit::emit(module_, descriptions);
    for (const emit::ShapeKernel& shapes : emitted.shape_kernels) {
      const auto& function = std::get<ir::ShapeFunction>(shapes.function->expr);
      kernels.push_back(schedule::schedule_shapes(shapes.name, function, shapes.slots));
    }
    dump_.write("kernels.txt", [&] {
      std::string text;
      for (const kernel::Function& kernel : kernels) text += to_string(kernel) + "\n";
      return text;
    });

    vm::Program& program = emitted.program;
    program.arch = target_.arch_name();
    program.features = target_.features;
    if (!kernels.empty() || target_.gpu) {
      codegen::Library library = codegen::build_library(kernels, target_, dump_.is_on());
      program.library = std::move(library.image);
      dump_.write("assembly.s", [&] { return library.assembly; });
      program.ptx = std::move(library.ptx);
      if (target_.gpu) dump_.write("device.ptx", [&] { return program.ptx; });
    }
    dump_.write("bytecode.txt", [&] { return disassemble(program); });
    return emitted;
  }

  /// All the steps. It sets `layouts`, unless that is null.
  vm::Program compile(Layouts* layouts = nullptr) {
    optimize();
    if (layouts) *layouts = find_layouts(module_);
    lower();
    emit::Emitted emitted = assemble();
    vm::Program& program = emitted.program;
    findings_.memory = passes::find_footprint(module_, findings_.dims);
    program.reservations = passes::assign_reservations(findings_.memory, emitted.allocation_sites);
    program.report = report::write_report(findings_, options_, program);
    return std::move(program);
  }

 private:
  void run(const Passes& all) {
    for (const Pass& pass : all) {
      if (!pass.sees_dead_code && pass.earliest < Form::Fused) {
        if (may_have_dead_code_) step("dead-code", passes::eliminate_dead_code(module_));
        may_have_dead_code_ = false;
      }
      interruption_point();
      step(pass.name, pass.run(module_, findings_));
    }
  }

  /// Every pass's result comes through here.
  void step(const std::string& name, ir::Module result) {
    const ir::Module before = std::exchange(module_, std::move(result));
    dump(name);
    if (is_untouched(before, module_)) return;
    verify_after(name, module_);
    may_have_dead_code_ = true;
  }

  void dump(const std::string& name) {
    dump_.write(name + ".sir", [&] { return ir::print(module_, {.origins = true}); });
  }

  ir::Module module_;
  report::Findings findings_;
  const Settings& settings_;
  const CompileOptions& options_;
  target::Target target_;
  Dump dump_;
  bool may_have_dead_code_ = true;
};

}  // namespace

bool is_untouched(const ir::Module& before, const ir::Module& after) {
  const auto parts = [](const std::pair<const std::string, ir::Function>& each) {
    const auto& [name, f] = each;
    return std::tie(name, f.dims, f.parameters, f.result, f.body, f.is_kernel);
  };
  return std::ranges::equal(before.functions, after.functions, {}, parts, parts);
}

void verify_after(const std::string& pass, const ir::Module& module) {
  try {
    ir::verify(module);
  } catch (const Error& error) {
    LOG(FATAL) << "after the pass " << pass << ": " << error.what();
  }
}

std::vector<ir::Var> evaluate_on_host(const ir::Module& module) try {
  const CompileOptions options;
  const Settings settings{options};
  Pipeline pipeline(module, settings, target::host());
  pipeline.lower();
  std::vector<ir::Var> constants;
  VM vm(make_executable(pipeline.assemble().program));
  for (const Value& output : vm.run({}, {.should_stop = is_interrupted})) {
    const Tensor& tensor = output.tensor();
    const ir::TensorType type{tensor.dtype(), Shape(tensor.shape().begin(), tensor.shape().end())};
    constants.push_back(ir::make_var(type, ir::Constant{tensor.memory()}));
  }
  return constants;
} catch (const InternalError& error) {
  // The pass takes an `Error` for a constant that the model cannot compute.
  LOG(FATAL) << "while folding constants: " << error.what();
  throw;
}

std::shared_ptr<const Executable> build(ir::Module module, const Settings& settings,
                                        const importer::Remarks& remarks) {
  const std::filesystem::path& dump = settings.options.dump;
  if (settings.levels.size() == 1) {
    // Without another owner, the model's own weights are freed as they are packed.
    return make_executable(
        Pipeline(std::move(module), settings, settings.levels[0], remarks, dump).compile());
  }
  Levels levels;
  for (const target::Target& level : settings.levels) {
    if (!levels.programs().empty() && serves(levels.programs().back(), level)) continue;
    Layouts layouts;
    const auto folder = dump.empty() ? dump : dump / str("level-", levels.programs().size());
    vm::Program program = Pipeline(module, settings, level, remarks, folder).compile(&layouts);
    levels.add(std::move(program), layouts);
  }
  return make_executable(std::move(levels).finish());
}

}  // namespace supple::driver
