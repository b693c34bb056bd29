// Modules: reading, saving, transforming and compiling them, and their shape functions.

#include <pybind11/stl/filesystem.h>

#include "driver/modules/module_file.h"
#include "driver/modules/shape_summary.h"
#include "driver/modules/views.h"
#include "python/bindings/arrays.h"
#include "python/bindings/gil.h"
#include "python/bindings/ir/handles.h"
#include "python/bindings/runner.h"
#include "python/bindings/strings.h"

namespace py = pybind11;

namespace supple::python {
namespace {

using Self = const ModelHandle&;

/// A module, ONNX's bytes, the text form, or a path. It borrows from `model`.
driver::Source to_source(const py::object& model) {
  if (py::isinstance<ModelHandle>(model)) return model.cast<Self>().model;
  if (py::isinstance<py::bytes>(model)) return driver::OnnxBytes{model.cast<std::string_view>()};
  if (py::isinstance<py::str>(model)) return driver::Text{model.cast<std::string_view>()};
  return model.cast<std::filesystem::path>();
}

/// Calls `work` without the GIL, and raises what a rule has raised within it.
auto unlocked(const auto& work) try {
  const Unlocked unlocked;
  return work();
} catch (const Raised& raised) {
  std::rethrow_exception(raised.error);
}

py::list port_names(const std::vector<ir::Port>& ports) {
  py::list names;
  for (const ir::Port& port : ports) names.append(to_text(port.name));
  return names;
}

/// Its dims, its parameters, its bindings, its result, and whether it is a kernel.
py::tuple describe_function(Self self, const py::str& name) {
  const ir::Module& module = self.model->module;
  const ir::Function& function = module.functions.at(to_bytes(name));
  const auto vocabulary = Vocabulary::of(module);
  const auto handles = [&](const std::vector<ir::Var>& vars) {
    py::list all;
    for (const ir::Var& var : vars) all.append(ValueHandle{var, vocabulary});
    return all;
  };
  return py::make_tuple(function.dims, handles(function.parameters),
                        handles(function.body.bindings),
                        ValueHandle{function.body.result, vocabulary}, function.is_kernel);
}

/// An argument is None, or a shape and perhaps an array.
using Arguments = std::vector<std::optional<std::pair<std::vector<int64_t>, py::object>>>;

py::tuple summarize(Self self, const py::str& function, const std::optional<Arguments>& arguments,
                    const std::map<std::string, int64_t>& dims) {
  driver::ShapeQuery query{{}, dims};
  for (const auto& given : arguments.value_or(Arguments())) {
    auto& argument = query.arguments.emplace_back();
    if (!given) continue;
    argument = {given->first,
                given->second.is_none() ? std::nullopt : std::optional(to_tensor(given->second))};
  }
  const driver::ShapeSummary found = driver::summarize_shapes(
      *self.model, to_bytes(function), arguments ? std::optional(query) : std::nullopt);
  py::list parameters, learned, conditions;
  for (size_t i = 0; i < found.parameters.size(); ++i)
    parameters.append(py::make_tuple(to_text(found.names[i]), TypeHandle{found.parameters[i]}));
  for (const auto& [symbol, origin, bound] : found.learned)
    learned.append(py::make_tuple(symbol, to_text(origin), bound));
  for (const auto& [holds, origin] : found.conditions)
    conditions.append(py::make_tuple(holds, to_text(origin)));
  return py::make_tuple(driver::text_of(found.kind), parameters, TypeHandle{found.result}, learned,
                        conditions);
}

}  // namespace

void bind_models(py::module_& module) {
  py::class_<ModelHandle>(module, "IrModule")
      .def_static(
          "load",
          [](const py::object& model, const CompileOptions& options) {
            const driver::Source source = to_source(model);
            return ModelHandle{unlocked([&] { return driver::load_source(source, options); })};
          })
      .def(
          "save",
          [](Self self, const std::filesystem::path& path) {
            driver::save_module(*self.model, path);
          },
          py::call_guard<Unlocked>())
      .def("text",
           [](Self self, bool with_origins) {
             return to_text(driver::text_of(self.model->module, with_origins));
           })
      .def("inputs", [](Self self) { return port_names(self.model->module.inputs); })
      .def("outputs", [](Self self) { return port_names(self.model->module.outputs); })
      .def("function_names",
           [](Self self) {
             py::list names;
             for (const auto& entry : self.model->module.functions)
               names.append(to_text(entry.first));
             return names;
           })
      .def("function", describe_function)
      .def("summarize", summarize)
      .def("run_pass", [](Self self, const std::string& name, const CompileOptions& options,
                          const py::list& rewrites) {
        const auto inserted = to_rewrites(rewrites);
        return ModelHandle{
            unlocked([&] { return driver::run_pass(self.model, name, options, inserted); })};
      });
  module.def("list_passes", [](const CompileOptions& options, const py::list& rewrites) {
    return driver::list_passes(options, to_rewrites(rewrites));
  });
  module.def("compile",
             [](const py::object& model, const CompileOptions& options, const py::list& rewrites) {
               const driver::Source source = to_source(model);
               const auto inserted = to_rewrites(rewrites);
               return SharedExecutable{
                   unlocked([&] { return driver::compile_source(source, options, inserted); })};
             });
}

}  // namespace supple::python
