#include "driver/pass_list.h"

#include <algorithm>

#include "passes/hints/hints.h"
#include "passes/hints/rules.h"
#include "passes/passes.h"
#include "schedule/schedule.h"

namespace supple::driver {
namespace {

using ir::Module;
using report::Findings;
using enum Form;

class Lister {
 public:
  Lister(const Settings& settings, const target::Target& target)
      : settings_(settings), options_(settings.options), target_(target) {}

  Passes optimizing() && {
    apply_hints();
    insert_after_latest();
    insert_after("");
    add("explain-checks", [](const Module& module, Findings& found) {
      return passes::explain_checks(module, found.dims);
    });
    add("widen-halves", passes::widen_halves, target_.gpu.has_value());
    add("center-exactly", passes::center_exactly);
    if (!options_.last_position.empty())
      add("last-position", passes::keep_last_position, options_.last_position);
    if (options_.optimize) {
      optimize();
    } else {
      compute_what_is_read();
      narrow_operands();
    }
    refuse_unplaced();
    return std::move(passes_);
  }

  Passes lowering() && {
    add("fuse", passes::fuse, options_.optimize, target_.gpu ? nullptr : &target_);
    lowers(Graph, InPlace, Fused);
    if (target_.gpu) {
      add("place", passes::place_on_device, schedule::has_gpu_schedule);
      lowers(Fused, Fused, Placed);
    }
    add("check-bounds", [](const Module& module, Findings& found) {
      found.fused = module;
      return passes::check_bounds(module, found.dims);
    });
    lowers(Fused, Placed, Checked);
    add("allocate", passes::make_allocation_explicit);
    lowers(Fused, Checked, Allocated);
    if (options_.share_storage) {
      add("plan-memory", passes::plan_memory);
      lowers(Allocated, Allocated, Planned);
    }
    add("shape-functions", passes::gather_shape_functions);
    lowers(Allocated, Planned, Sized);
    add("kills", passes::insert_kills);
    lowers(Sized, Sized, Complete);
    return std::move(passes_);
  }

 private:
  /// The dims of an input that nothing reads are dead code, but still have bounds and names.
  void apply_hints() {
    if (settings_.ranges.empty() && options_.dims.empty() && options_.bounds.empty()) return;
    add("fix-dims", passes::fix_dims, settings_.ranges).sees_dead_code = true;
    add("bound-dims", [&ranges = settings_.ranges](const Module& module, Findings& found) {
      Module bounded = passes::bound_dims(module, ranges);
      found.dims = passes::find_input_dims(bounded);
      return bounded;
    }).sees_dead_code = true;
  }

  void optimize() {
    add("common-subexpressions", passes::eliminate_common_subexpressions);
    tidy();
    add("layout", passes::propagate_layout);
    if (!target_.gpu) add("filter-banks", passes::multiply_filter_banks);
    tidy();
    compute_what_is_read();
    prepare("reserve-sequences", passes::reserve_sequences);
    prepare("batch-projections", passes::batch_projections);
    add("merge-products", passes::merge_sibling_products);
    narrow_operands();
    if (target_.gpu) {
      prepare("pack-quantized", passes::pack_quantized, target_);
    } else {
      prepare("pack-integers", passes::pack_integers, target_);
      prepare("tabulate", passes::tabulate);
      prepare("narrow-exactly", passes::narrow_exactly, target_);
      prepare("pack-weights", passes::pack_weights, target_, settings_.rounds_activations,
              options_.precision == "bfloat16");
    }
    fold_constants();
    tidy();
    if (options_.winograd && !target_.gpu) prepare("winograd", passes::add_winograd_weights);
    if (target_.gpu) prepare_products_for_gpu();
    if (!options_.preferred.empty()) specialize_sizes();
    if (!target_.gpu) prepare("share-tables", passes::share_tables, evaluate_on_host);
    prepare("hoist-invariants", passes::hoist_invariants);
    add("concatenate-in-place", passes::concatenate_in_place, target_.gpu.has_value());
    lowers(Graph, Prepared, InPlace);
  }

  /// Skipping padding on request changes outputs, and a caller may rely on a cache being written in
  /// place, so neither waits for `optimize`.
  void compute_what_is_read() {
    if (options_.optimize) add("sink-slices", passes::sink_slices);
    prepare("skip-padding", [&options = options_](const Module& padded, Findings& found) {
      using enum passes::Skipping;
      const passes::Skipping usual = options.optimize ? WhereUnread : Never;
      Module module = passes::skip_padding(padded, options.skip_padding ? Always : usual,
                                           options.preferred.empty(), &found.padding);
      found.batching = passes::find_batching(padded, found.dims, found.padding);
      if (found.padding.has_copy) found.entry = passes::kGeneralFunction;
      return module;
    });
    if (options_.optimize) tidy();
    prepare("caches", passes::write_caches_in_place);
  }

  void narrow_operands() {
    if (target_.gpu) prepare("narrow-products", passes::narrow_products);
    if (settings_.weights) prepare("narrow-weights", passes::narrow_weights, *settings_.weights);
  }

  /// The weights are packed by now, so the copies share them in their final form.
  void specialize_sizes() {
    prepare("specialize", [&options = options_](const Module& module, Findings& found) {
      found.entry = passes::kGeneralFunction;
      return passes::specialize(module, found.dims, options.preferred);
    });
    tidy();
    fold_constants();
    tidy();
  }

  /// Constants have been folded once, so their sizes show.
  void prepare_products_for_gpu() {
    prepare("lift-scales", passes::lift_scales);
    if (options_.precision == "float16") prepare("float16", passes::round_operands_to_float16);
    prepare("align-operands", passes::align_operands);
    tidy();
    fold_constants();
    tidy();
  }

  void fold_constants() { add("fold-constants", passes::fold_constants, evaluate_on_host); }

  /// Both passes see what the pass before has left unused. They depend on it: the simplifier counts
  /// uses, and of two equal bindings the earlier stays.
  void tidy() {
    add("simplify", passes::simplify).sees_dead_code = true;
    add("common-subexpressions", passes::eliminate_common_subexpressions).sees_dead_code = true;
  }

  /// `pass` takes a module, and then either the findings or `arguments`.
  template <typename Function, typename... Arguments>
  Pass& add(const std::string& name, Function pass, const Arguments&... arguments) {
    insert_after_latest();
    const auto run = [=](const Module& module, Findings& found) {
      if constexpr (std::is_invocable_v<Function, const Module&, Findings&>) {
        return pass(module, found);
      } else {
        return pass(module, arguments...);
      }
    };
    return passes_.emplace_back(Pass{name, run});
  }

  void prepare(const std::string& name, const auto&... pass) {
    add(name, pass...).gives = Prepared;
  }

  /// Gives the latest pass its forms.
  void lowers(Form earliest, Form latest, Form gives) {
    Pass& pass = passes_.back();
    std::tie(pass.earliest, pass.latest, pass.gives) = std::tuple(earliest, latest, gives);
  }

  void insert_after_latest() {
    if (passes_.empty() || passes_.back().inserted || passes_.back().gives > Prepared) return;
    insert_after(std::string(passes_.back().name));
  }

  /// Adds the user's passes that follow `name`, the first time that this comes.
  void insert_after(const std::string& name) {
    if (std::ranges::count(places_, name) > 0) return;
    places_.push_back(name);
    for (const InsertedPass& own : settings_.inserted) {
      if (own.after != name) continue;
      const auto run = [&own](const Module& module, Findings& found) {
        std::optional<Module> changed = own.run(module);
        if (!changed) return Module(module);
        // What was proved of the model as it was need not hold of this one.
        found.batching = {str("the rewrite '", own.name, "' runs after the proof")};
        return std::move(*changed);
      };
      passes_.push_back({.name = own.name, .run = run, .inserted = &own});
    }
  }

  void refuse_unplaced() {
    insert_after_latest();
    for (const InsertedPass& own : settings_.inserted) {
      if (std::ranges::count(places_, own.after) > 0) continue;
      std::string all;
      for (const std::string& place : places_)
        all += (all.empty() || place.empty() ? "" : ", ") + place;
      throw Error(str("the rewrite '", own.name, "' cannot run after '", own.after,
                      "'. With these options, it can follow: ", all));
    }
  }

  const Settings& settings_;
  const CompileOptions& options_;
  const target::Target& target_;
  Passes passes_;
  std::vector<std::string> places_;  ///< The passes that the user's may follow.
};

}  // namespace

Passes optimizing_passes(const Settings& settings, const target::Target& target) {
  return Lister(settings, target).optimizing();
}

Passes lowering_passes(const Settings& settings, const target::Target& target) {
  return Lister(settings, target).lowering();
}

}  // namespace supple::driver
