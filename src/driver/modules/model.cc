#include "driver/modules/model.h"

#include <strings.h>

#include <algorithm>

#include "driver/modules/canonical_symbols.h"
#include "driver/modules/free_dims.h"
#include "driver/modules/module_file.h"
#include "driver/reporting_errors.h"
#include "driver/text_file.h"
#include "ir/text.h"
#include "kernel/overloaded.h"
#include "ops/promises.h"
#include "passes/hints/hints.h"
#include "passes/passes.h"

namespace supple::driver {
namespace {

bool has_extension(const std::filesystem::path& path, const char* extension) {
  return strcasecmp(path.extension().c_str(), extension) == 0;
}

/// The importer asks for the hinted sizes before it builds the body.
Model read_onnx(const CompileOptions& options, const auto& import) {
  Model model;
  model.module = import(model.remarks, [&](const ir::Module& inputs) {
    return model.ranges = passes::resolve_hints(inputs, options);
  });
  return model;
}

Model read_text(std::string_view text) {
  Model model{ir::parse(text, ops::find, {.allows_lowered = false, .promises = ops::promises})};
  if (!model.module.functions.contains("main")) throw Error("the module has no function @main");
  return model;
}

void add_ranges(Model& model, const CompileOptions& options) {
  for (const auto& [key, given] : passes::resolve_hints(model.module, options)) {
    shape::Range& range = model.ranges.emplace(key, given).first->second;
    if (given.min > range.max || given.max < range.min) {
      throw Error(str("the hints for the dim '", key, "' contradict those of the module, which ",
                      "takes the sizes from ", range.min, " to ", range.max));
    }
    range = {std::max(range.min, given.min), std::min(range.max, given.max)};
  }
}

/// For a module that no importer has just made.
Model with_hints(Model model, const CompileOptions& options) {
  free_dims(model, options.dynamic);
  add_ranges(model, options);
  return model;
}

Model with_own_strings(Model model) {
  model.module.strings = std::make_shared<vm::StringTable>(*model.module.strings);
  return model;
}

Model reread(Model model, const CompileOptions& options) {
  expect_graph(model, "compiled");
  if (!options.initializers.empty())
    throw Error("a module has no initializers to replace; replace them when the model is loaded");
  return with_hints(with_own_strings(std::move(model)), options);
}

Model read(const Source& source, const CompileOptions& options) {
  const auto of_file = [&](const std::filesystem::path& path) {
    if (has_extension(path, ".sir")) return with_hints(read_text(read_text_file(path)), options);
    if (has_extension(path, kModuleExtension)) return reread(load_module(path), options);
    return read_onnx(options,
                     [&](auto&&... more) { return importer::import_file(path, options, more...); });
  };
  const auto of_bytes = [&](const OnnxBytes& given) {
    return read_onnx(options, [&](auto&&... more) {
      return importer::import_bytes(given.bytes, options, more...);
    });
  };
  const auto of_text = [&](const Text& given) {
    return with_hints(read_text(given.text), options);
  };
  const auto of_model = [&](const SharedModel& model) { return reread(*model, options); };
  return std::visit(kernel::Overloaded{of_file, of_bytes, of_text, of_model}, source);
}

/// An input that nothing reads keeps its dims, since hints may name them.
ir::Module without_dead_code(const ir::Module& module) {
  ir::Module result = passes::eliminate_dead_code(module);
  const passes::InputDims kept = passes::find_input_dims(result);
  const passes::InputDims dims = passes::find_input_dims(module);
  ir::Function& main = result.functions.at("main");
  for (size_t input = main.parameters.size(); input-- > 0;) {
    const auto is_in = [&](const passes::InputDims& all) {
      return std::ranges::count(all, input, &passes::InputDim::input) > 0;
    };
    if (!is_in(dims) || is_in(kept)) continue;
    const ir::Var& parameter = main.parameters[input];
    main.body.bindings.insert(
        main.body.bindings.begin(),
        ir::make_var(matched_type(parameter, input, dims), ir::MatchShape{parameter},
                     {"input '" + module.inputs[input].name + "'"}));
  }
  return result;
}

Passes all_passes(const Settings& settings) {
  Passes all = optimizing_passes(settings, settings.levels.front());
  std::ranges::move(lowering_passes(settings, settings.levels.front()), std::back_inserter(all));
  return all;
}

void expect_takes(const Pass& pass, const Model& model, const Passes& all) {
  const std::string refusal = "the pass '" + pass.name + "' ";
  if (model.form < pass.earliest) {
    const std::string& needed = std::ranges::find(all, pass.earliest, &Pass::gives)->name;
    throw Error(refusal + "needs a module that has been through '" + needed + "'");
  }
  if (std::ranges::count(model.lowered_by, pass.name) > 0)
    throw Error(refusal + "has already lowered this module, and cannot run twice");
  if (model.form > pass.latest)
    throw Error(refusal + "cannot run after '" + model.lowered_by.back() + "'");
}

}  // namespace

void expect_graph(const Model& model, const char* deed) {
  if (model.form == Form::Graph) return;
  throw Error(str("this module cannot be ", deed, ": the pass '", model.lowered_by.front(),
                  "' has lowered it. Use the module from before that pass"));
}

SharedModel load_source(const Source& source, const CompileOptions& options) {
  return reporting_errors(options, [&] {
    Model model = read(source, options);
    model.module = passes::bound_dims(passes::fix_dims(model.module, model.ranges), model.ranges);
    model.module = without_dead_code(model.module);
    model = with_canonical_symbols(std::move(model));
    verify_after("input", model.module);
    return std::make_shared<const Model>(std::move(model));
  });
}

std::shared_ptr<const Executable> compile_source(const Source& source,
                                                 const CompileOptions& options,
                                                 std::vector<InsertedPass> inserted) {
  return reporting_errors(options, [&] {
    Settings settings = settings_for(options);
    Model model = read(source, options);
    settings.ranges = std::move(model.ranges);
    settings.inserted = std::move(inserted);
    return build(std::move(model.module), settings, model.remarks);
  });
}

std::vector<ListedPass> list_passes(const CompileOptions& options,
                                    std::vector<InsertedPass> inserted) {
  Settings settings = settings_for(options);
  settings.inserted = std::move(inserted);
  std::vector<ListedPass> listed;
  for (const Pass& pass : all_passes(settings))
    listed.push_back(pass.inserted ? ListedPass(pass.inserted - settings.inserted.data())
                                   : pass.name);
  return listed;
}

SharedModel run_pass(const SharedModel& model, const std::string& name,
                     const CompileOptions& options, std::vector<InsertedPass> inserted) {
  return reporting_errors(options, [&] {
    Model made = with_own_strings(*model);
    add_ranges(made, options);
    Settings settings = settings_for(options);
    settings.ranges = made.ranges;
    settings.inserted = std::move(inserted);
    const Passes all = all_passes(settings);
    const auto pass = std::ranges::find(all, name, &Pass::name);
    if (pass == all.end()) throw Error("there is no pass '" + name + "'");
    expect_takes(*pass, made, all);
    // Only these two make the module rely on the hints in `options`.
    if (name != "fix-dims" && name != "bound-dims") made.ranges = model->ranges;

    report::Findings found{passes::find_input_dims(made.module)};
    if (made.form < Form::Fused) made.module = without_dead_code(made.module);
    ir::Module result = pass->run(made.module, found);
    verify_after(name, result);
    const bool lowers = pass->gives >= Form::Fused ||
                        (pass->gives > Form::Graph && !is_untouched(made.module, result));
    if (lowers) {
      made.form = pass->gives;
      made.lowered_by.push_back(name);
    }
    made.module = made.form < Form::Fused ? without_dead_code(result) : result;
    return std::make_shared<const Model>(std::move(made));
  });
}

}  // namespace supple::driver
