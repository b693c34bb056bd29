// The compiler, from top to bottom.

#include "driver/pipeline.h"

#include <dmlc/logging.h>

#include <algorithm>
#include <set>
#include <utility>

#include "codegen/codegen.h"
#include "driver/dump.h"
#include "driver/levels.h"
#include "driver/report/report.h"
#include "emit/emit.h"
#include "format/processor.h"
#include "ir/text.h"
#include "ir/verify.h"
#include "ops/definition.h"
#include "passes/hints/hints.h"
#include "passes/hints/rules.h"
#include "passes/passes.h"
#include "passes/rows/skip_padding.h"
#include "schedule/schedule.h"
#include "schedule/work.h"
#include "shape/interruption.h"
#include "supple/vm.h"

namespace supple::driver {
namespace {

std::vector<ir::Var> evaluate_on_host(const ir::Module& module);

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

using NamedFunction = std::pair<const std::string, ir::Function>;

/// Values are immutable, so a function that has the very same ones need not be verified again.
bool is_untouched(const NamedFunction& before, const NamedFunction& after) {
  const auto parts = [](const NamedFunction& each) {
    const auto& [name, f] = each;
    return std::tie(name, f.dims, f.parameters, f.result, f.body, f.is_kernel);
  };
  return parts(before) == parts(after);
}

/// What becomes of the dead code that earlier passes have left, before a pass runs.
enum class DeadCode : uint8_t { Remove, Keep };

class Pipeline {
 public:
  Pipeline(ir::Module module, const Settings& settings, target::Target target,
           importer::Remarks remarks = {}, std::filesystem::path dump_folder = {})
      : module_(std::move(module)),
        findings_{.remarks = std::move(remarks)},
        options_(settings.options),
        target_(std::move(target)),
        tuning_(settings.tuning),
        weights_(settings.weights),
        rounds_activations_(settings.rounds_activations),
        dump_(std::move(dump_folder)) {
    dump("input");
    verify("input");
    // The dims of an input that nothing reads are dead code, but still have bounds and names.
    if (!settings.ranges.empty()) {
      run<DeadCode::Keep>("fix-dims", passes::fix_dims, settings.ranges);
      run<DeadCode::Keep>("bound-dims", passes::bound_dims, settings.ranges);
    }
    findings_.dims = passes::find_input_dims(module_);
  }

  void optimize() {
    run("explain-checks", passes::explain_checks, findings_.dims);
    run("widen-halves", passes::widen_halves, target_.gpu.has_value());
    run("center-exactly", passes::center_exactly);
    if (!options_.last_position.empty())
      run("last-position", passes::keep_last_position, options_.last_position);
    if (!options_.optimize) {
      compute_what_is_read();
      return narrow_operands();
    }
    run("common-subexpressions", passes::eliminate_common_subexpressions);
    tidy();
    run("layout", passes::propagate_layout);
    if (!target_.gpu) run("filter-banks", passes::multiply_filter_banks);
    tidy();
    compute_what_is_read();
    run("reserve-sequences", passes::reserve_sequences);
    run("batch-projections", passes::batch_projections);
    run("merge-products", passes::merge_sibling_products);
    narrow_operands();
    if (target_.gpu) {
      run("pack-quantized", passes::pack_quantized, target_);
    } else {
      run("pack-integers", passes::pack_integers, target_);
      run("tabulate", passes::tabulate);
      run("narrow-exactly", passes::narrow_exactly, target_);
      run("pack-weights", passes::pack_weights, target_, rounds_activations_,
          options_.precision == "bfloat16");
    }
    fold_constants();
    tidy();
    if (options_.winograd && !target_.gpu) run("winograd", passes::add_winograd_weights);
    if (target_.gpu) prepare_products_for_gpu();
    if (!options_.preferred.empty()) specialize_sizes();
    if (!target_.gpu) run("share-tables", passes::share_tables, evaluate_on_host);
    run("hoist-invariants", passes::hoist_invariants);
    run("concatenate-in-place", passes::concatenate_in_place, target_.gpu.has_value());
  }

  void lower() {
    run("fuse", passes::fuse, options_.optimize, target_.gpu ? nullptr : &target_);
    is_fused_ = true;
    if (target_.gpu) run("place", passes::place_on_device, schedule::has_gpu_schedule);
    findings_.fused = module_;
    run("check-bounds", passes::check_bounds, findings_.dims);
    run("allocate", passes::make_allocation_explicit);
    if (options_.share_storage) run("plan-memory", passes::plan_memory);
    run("shape-functions", passes::gather_shape_functions);
    run("kills", passes::insert_kills);
  }

  emit::Emitted assemble() {
    drop_unused_features(target_, module_);
    const schedule::Options scheduling{target_, options_.optimize, options_.residue_variants,
                                       tuning_};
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
  /// Every pass runs through here. A graph pass starts from a module without dead code, so no pass
  /// has to remove what it leaves unused. Lowering leaves nothing unused.
  template <DeadCode dead_code = DeadCode::Remove, typename Pass, typename... Arguments>
  void run(const std::string& name, Pass pass, const Arguments&... arguments) {
    if constexpr (dead_code == DeadCode::Remove) {
      if (may_have_dead_code_ && !is_fused_)
        run<DeadCode::Keep>("dead-code", passes::eliminate_dead_code);
      may_have_dead_code_ = false;
    }
    interruption_point();
    const ir::Module before = std::exchange(module_, pass(module_, arguments...));
    dump(name);
    if (std::ranges::equal(before.functions, module_.functions, is_untouched)) return;
    verify(name);
    may_have_dead_code_ = true;
  }

  void fold_constants() { run("fold-constants", passes::fold_constants, evaluate_on_host); }

  /// Skipping padding on request changes outputs, and a caller may rely on a cache being written in
  /// place, so neither waits for `optimize`.
  void compute_what_is_read() {
    if (options_.optimize) run("sink-slices", passes::sink_slices);
    using enum passes::Skipping;
    const passes::Skipping usual = options_.optimize ? WhereUnread : Never;
    const ir::Module padded = module_;
    run("skip-padding", passes::skip_padding, options_.skip_padding ? Always : usual,
        options_.preferred.empty(), &findings_.padding);
    findings_.batching = passes::find_batching(passes::eliminate_dead_code(padded), findings_.dims,
                                               findings_.padding);
    if (findings_.padding.has_copy) findings_.entry = passes::kGeneralFunction;
    if (options_.optimize) tidy();
    run("caches", passes::write_caches_in_place);
  }

  void narrow_operands() {
    if (target_.gpu) run("narrow-products", passes::narrow_products);
    if (weights_) run("narrow-weights", passes::narrow_weights, *weights_);
  }

  /// The weights are packed by now, so the copies share them in their final form.
  void specialize_sizes() {
    run("specialize", passes::specialize, findings_.dims, options_.preferred);
    findings_.entry = passes::kGeneralFunction;
    tidy();
    fold_constants();
    tidy();
  }

  /// Constants have been folded once, so their sizes show.
  void prepare_products_for_gpu() {
    run("lift-scales", passes::lift_scales);
    if (options_.precision == "float16") run("float16", passes::round_operands_to_float16);
    run("align-operands", passes::align_operands);
    tidy();
    fold_constants();
    tidy();
  }

  /// Both passes see what the pass before has left unused. They depend on it: the simplifier counts
  /// uses, and of two equal bindings the earlier stays.
  void tidy() {
    run<DeadCode::Keep>("simplify", passes::simplify);
    run<DeadCode::Keep>("common-subexpressions", passes::eliminate_common_subexpressions);
  }

  void dump(const std::string& name) {
    dump_.write(name + ".sir", [&] { return ir::print(module_, {.origins = true}); });
  }

  void verify(const std::string& name) const {
    try {
      ir::verify(module_);
    } catch (const Error& error) {
      LOG(FATAL) << "after the pass " << name << ": " << error.what();
    }
  }

  ir::Module module_;
  report::Findings findings_;
  const CompileOptions& options_;
  target::Target target_;
  schedule::Tuning tuning_;
  std::optional<DType> weights_;
  std::optional<bool> rounds_activations_;
  Dump dump_;
  bool may_have_dead_code_ = true;
  bool is_fused_ = false;
};

std::vector<ir::Var> evaluate_on_host(const ir::Module& module) try {
  const CompileOptions options;
  Pipeline pipeline(module, {options}, target::host());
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

}  // namespace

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
