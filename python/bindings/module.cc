// The module supple._core. The Python package checks the arguments and documents the interface.

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>
#include <pybind11/stl/filesystem.h>

#include "driver/tools.h"
#include "python/bindings/arrays.h"
#include "python/bindings/custom_operators.h"
#include "python/bindings/flag.h"
#include "python/bindings/gil.h"
#include "python/bindings/ir/handles.h"
#include "python/bindings/runner.h"
#include "python/bindings/values.h"
#include "supple/compiler.h"
#include "supple/vm.h"

namespace py = pybind11;

namespace supple::python {
namespace {

py::object shape_of(const ValueType& type) {
  if (type.kind != ValueType::Kind::Tensor || !type.shape) return py::none();
  py::list shape;
  for (const Axis& axis : *type.shape) {
    if (axis.size >= 0) {
      shape.append(axis.size);
    } else if (axis.name.empty()) {
      shape.append(py::none());
    } else {
      shape.append(to_text(axis.name));
    }
  }
  return py::tuple(shape);
}

py::list describe(const std::vector<Port>& ports, bool are_inputs) {
  py::list result;
  for (const auto& [name, type, default_constant] : ports) {
    py::object dtype = py::none();
    if (type.kind == ValueType::Kind::Tensor) dtype = to_numpy(type.dtype);
    const bool omissible =
        are_inputs && (default_constant || type.kind == ValueType::Kind::Optional);
    result.append(
        py::make_tuple(to_text(name), to_text(to_string(type)), dtype, shape_of(type), !omissible));
  }
  return result;
}

void bind_errors(py::module_& module) {
  const auto define = [&](const char* name, py::handle base, const char* meaning) {
    const py::handle made =
        PyErr_NewExceptionWithDoc(str("supple.", name).c_str(), meaning, base.ptr(), nullptr);
    module.attr(name) = made;
    return made;
  };
  static const py::handle type =
      define("Error", PyExc_Exception, "What a model, an input or a file did wrong.");
  static const py::handle cancelled =
      define("Cancelled", type, "A run was stopped by `VM.cancel` or by its `should_stop`.");
  static const py::handle late = define("DeadlineExceeded", type, "A run outlasted its timeout.");
  static const py::handle no_memory =
      define("OutOfMemory", type, "The system or the memory limit refused memory.");
  static const py::handle bug =
      define("InternalError", type, "A bug in Supple, and no fault of the model.");
  py::register_local_exception_translator([](std::exception_ptr thrown) {
    try {
      std::rethrow_exception(std::move(thrown));
    } catch (const Cancelled& error) {
      py::set_error(cancelled, error.what());
    } catch (const DeadlineExceeded& error) {
      py::set_error(late, error.what());
    } catch (const OutOfMemory& error) {
      py::set_error(no_memory, to_text(error.what()));
    } catch (const InternalError& error) {
      py::set_error(bug, to_text(error.what()));
    } catch (const Error& error) {
      py::set_error(type, to_text(error.what()));
    } catch (const std::bad_alloc&) {
      py::set_error(no_memory, "out of memory");
    } catch (const py::error_already_set&) {
      throw;
    } catch (const std::exception& error) {
      py::set_error(bug, to_text(InternalError(error.what()).what()));
    }
  });
}

void bind_flag(py::module_& module) {
  py::class_<Flag>(module, "Flag")
      .def(py::init<>())
      .def("__call__", &Flag::operator())
      .def("set", [](const Flag& self, bool value) { *self.value = value; });
}

/// Calls one of the two without the GIL, as `model` is the content of a file or its path.
auto with_model(const py::object& model, const auto& of_bytes, const auto& of_file) {
  const bool is_content = py::isinstance<py::bytes>(model);
  const auto bytes = is_content ? model.cast<std::string_view>() : "";
  const auto path = is_content ? "" : model.cast<std::filesystem::path>();
  const Unlocked unlocked;
  return is_content ? of_bytes(bytes) : of_file(path);
}

/// `log` is called with whether its message is a warning, and that message.
SharedExecutable compile_through_cache(const py::object& model, const CompileOptions& options,
                                       const py::function& log) {
  const CacheLog forward = [&](CacheEvent event, const std::string& message) {
    const Relocked relocked;
    call_back(log, py::make_tuple(event == CacheEvent::Warning, to_text(message)));
  };
  return {with_model(
      model, [&](std::string_view bytes) { return compile_onnx_cached(bytes, options, forward); },
      [&](const std::filesystem::path& path) { return compile_cached(path, options, forward); })};
}

void bind_compiler(py::module_& module) {
  py::class_<DimBounds>(module, "DimBounds").def(py::init<int64_t, int64_t>());
  py::class_<CompileOptions>(module, "CompileOptions")
      .def(py::init<>())
      .def_readwrite("target", &CompileOptions::target)
      .def_readwrite("dims", &CompileOptions::dims)
      .def_readwrite("bounds", &CompileOptions::bounds)
      .def_readwrite("preferred", &CompileOptions::preferred)
      .def_readwrite("dynamic", &CompileOptions::dynamic)
      .def_readwrite("skip_unsupported", &CompileOptions::skip_unsupported)
      .def_readwrite("skip_padding", &CompileOptions::skip_padding)
      .def_readwrite("last_position", &CompileOptions::last_position)
      .def_readwrite("activations", &CompileOptions::activations)
      .def_readwrite("tuning", &CompileOptions::tuning)
      .def_readwrite("dump", &CompileOptions::dump)
      .def_readwrite("optimize", &CompileOptions::optimize)
      .def_readwrite("share_storage", &CompileOptions::share_storage)
      .def_readwrite("winograd", &CompileOptions::winograd)
      .def_readwrite("custom_operators", &CompileOptions::custom_operators)
      .def_readwrite("weights", &CompileOptions::weights)
      .def_readwrite("precision", &CompileOptions::precision)
      .def_readwrite("residue_variants", &CompileOptions::residue_variants)
      .def("replace_initializer",
           [](CompileOptions& self, const py::str& name, const py::object& array) {
             self.initializers.insert_or_assign(to_bytes(name), to_tensor(array));
           })
      .def("stop_at", [](CompileOptions& self, const Flag& flag) { self.should_stop = flag; });

  module.def("parse_options", parse_options);
  module.def("compile_cached", compile_through_cache);
  module.def("supported_operators", supported_operators);
}

void bind_executable(py::module_& module) {
  using Self = const SharedExecutable&;
  using Path = const std::filesystem::path&;
  const py::call_guard<Unlocked> unlocked;
  py::class_<SharedExecutable>(module, "Executable")
      .def_static(
          "load", [](Path path) { return SharedExecutable{Executable::load(path)}; }, unlocked)
      .def_static(
          "map", [](Path path) { return SharedExecutable{Executable::map(path)}; }, unlocked)
      .def(
          "save", [](Self self, Path path) { self.pointer->save(path); }, unlocked)
      .def_static(
          "from_bytes",
          [](std::string_view bytes) { return SharedExecutable{Executable::from_bytes(bytes)}; },
          unlocked)
      .def("to_bytes", [](Self self) { return py::bytes(self.pointer->to_bytes()); })
      .def("inputs", [](Self self) { return describe(self.pointer->signature().inputs, true); })
      .def("outputs", [](Self self) { return describe(self.pointer->signature().outputs, false); })
      .def("levels", [](Self self) { return self.pointer->levels(); })
      .def("level", [](Self self) { return self.pointer->level(); })
      .def("report", [](Self self) { return to_text(self.pointer->report()); })
      .def("disassemble", [](Self self) { return to_text(self.pointer->disassemble()); })
      .def("metadata", [](Self self) {
        py::dict metadata;
        for (const auto& [key, value] : self.pointer->signature().metadata) {
          metadata[to_text(key)] = to_text(value);
        }
        return metadata;
      });
}

py::dict declared_shapes(const std::vector<importer::Outline::Port>& ports) {
  py::dict shapes;
  for (const auto& [name, shape] : ports) {
    py::list dims;
    for (size_t axis = 0; shape && axis < shape->size(); ++axis) {
      const auto& [size, symbol, denotation] = (*shape)[axis];
      dims.append(py::make_tuple(size, to_text(symbol), to_text(denotation)));
    }
    shapes[to_text(name)] = shape ? py::object(dims) : py::none();
  }
  return shapes;
}

py::tuple outline(const py::object& model) {
  const importer::Outline found = with_model(model, driver::outline_bytes, driver::outline_file);
  py::list files;
  for (const std::string& file : found.weight_files) files.append(py::bytes(file));
  py::dict external;
  for (const auto& [name, element_type, shape, place] : found.external) {
    py::dict entries;
    for (const auto& [key, value] : place) entries[to_text(key)] = to_text(value);
    external[to_text(name)] = py::make_tuple(element_type, shape, entries);
  }
  return py::make_tuple(files, declared_shapes(found.inputs), declared_shapes(found.outputs),
                        external, py::bytes(found.graph_description));
}

void bind_tools(py::module_& module) {
  module.def("outline", outline);
  module.def("library_folder", driver::library_folder);
  module.def("default_threads", driver::default_threads);
  module.def("evaluate_formula", [](std::string_view formula, const py::function& size_of) {
    return report::evaluate_formula(formula, [&](const std::string& name) {
      return size_of(name).cast<std::optional<int64_t>>();
    });
  });
  module.def("replace_file", driver::replace_file, py::call_guard<Unlocked>());
}

}  // namespace

PYBIND11_MODULE(_core, module) {
  bind_errors(module);
  bind_flag(module);
  bind_custom_operators(module);
  bind_executable(module);
  bind_compiler(module);
  bind_dims_and_types(module);
  bind_values(module);
  bind_models(module);
  bind_author(module);
  bind_tools(module);
  bind_vm(module);
}

}  // namespace supple::python
