// The module supple._core. The Python package checks the arguments and documents the interface.

#include <pybind11/pybind11.h>
#include <pybind11/stl.h>
#include <pybind11/stl/filesystem.h>

#include <algorithm>

#include "python/bindings/arrays.h"
#include "python/bindings/values.h"
#include "supple/compiler.h"
#include "supple/vm.h"

namespace py = pybind11;

namespace supple::python {
namespace {

/// pybind11 cannot hold a pointer to const.
struct SharedExecutable {
  std::shared_ptr<const Executable> pointer;
};

/// A VM that speaks in dicts.
class Runner {
 public:
  Runner(const SharedExecutable& executable, int threads, bool checked, bool profile)
      : signature_(executable.pointer->signature()),
        vm_(executable.pointer, {.threads = threads, .checked = checked, .profile = profile}) {
    for (const Port& output : signature_.outputs) output_names_.push_back(to_text(output.name));
  }

  py::dict run(const py::dict& arguments) {
    std::map<std::string, Value> inputs;
    for (const auto [key, object] : arguments) {
      std::string name = to_bytes(key);
      Value value = convert_input(name, py::reinterpret_borrow<py::object>(object));
      inputs.emplace(std::move(name), std::move(value));
    }
    std::vector<Value> outputs;
    {
      const py::gil_scoped_release unlocked;
      outputs = vm_.run(inputs);
    }
    py::dict result;
    for (size_t number = 0; number < outputs.size(); ++number) {
      result[output_names_[number]] = to_object(outputs[number]);
    }
    return result;
  }

  py::tuple profile() const {
    Profile profile;
    {
      const py::gil_scoped_release unlocked;
      profile = vm_.profile();
    }
    using Seconds = std::chrono::duration<double>;
    py::list calls;
    for (const Profile::Call& call : profile.calls) {
      py::list nodes;
      for (const std::string& node : call.nodes) nodes.append(to_text(node));
      calls.append(py::make_tuple(to_text(call.kernel), to_text(call.origin),
                                  py::tuple(py::cast(call.scalars)), Seconds(call.start).count(),
                                  Seconds(call.duration).count(), py::tuple(nodes), call.operations,
                                  call.bytes, to_text(call.workload), call.rows));
    }
    return py::make_tuple(calls, Seconds(profile.total).count(), profile.peak_bytes,
                          profile.arena_bytes);
  }

 private:
  Value convert_input(const std::string& name, const py::object& object) const {
    try {
      return to_value(object);
    } catch (const Error& error) {
      const auto port = std::ranges::find(signature_.inputs, name, &Port::name);
      // The VM refuses the name, which is the first thing to correct.
      if (port == signature_.inputs.end()) return {};
      throw Error(
          str("input '", name, "': expected ", to_string(port->type), ", got ", error.what()));
    }
  }

  const Signature& signature_;
  VM vm_;
  std::vector<py::str> output_names_;
};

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
  static const py::handle type = PyErr_NewExceptionWithDoc(
      "supple.Error", "What a model, an input or a file did wrong.", PyExc_Exception, nullptr);
  module.attr("Error") = type;
  py::register_local_exception_translator([](std::exception_ptr thrown) {
    try {
      std::rethrow_exception(std::move(thrown));
    } catch (const Error& error) {
      py::set_error(type, to_text(error.what()));
    } catch (const std::bad_alloc&) {
      py::set_error(type, "out of memory");
    } catch (const py::error_already_set&) {
      throw;
    } catch (const std::exception& error) {
      py::set_error(type, to_text(str("internal error (a bug in Supple): ", error.what())));
    }
  });
}

void bind_compiler(py::module_& module) {
  py::class_<CompileOptions>(module, "CompileOptions")
      .def(py::init<>())
      .def_readwrite("target", &CompileOptions::target)
      .def_readwrite("dims", &CompileOptions::dims)
      .def_readwrite("tuning", &CompileOptions::tuning)
      .def_readwrite("dump", &CompileOptions::dump)
      .def_readwrite("optimize", &CompileOptions::optimize)
      .def_readwrite("share_storage", &CompileOptions::share_storage)
      .def_readwrite("winograd", &CompileOptions::winograd)
      .def_readwrite("residue_variants", &CompileOptions::residue_variants);

  const auto bind = [&]<typename Model>(const char* name,
                                        std::shared_ptr<const Executable> (*function)(
                                            Model, const CompileOptions&)) {
    module.def(
        name,
        [function](Model model, const CompileOptions& options) {
          return SharedExecutable{function(model, options)};
        },
        py::call_guard<py::gil_scoped_release>());
  };
  bind("compile_file", compile);
  bind("compile_onnx", compile_onnx);
  bind("compile_text", compile_text);
  module.def("supported_operators", supported_operators);
}

void bind_executable(py::module_& module) {
  using Self = const SharedExecutable&;
  using Path = const std::filesystem::path&;
  const py::call_guard<py::gil_scoped_release> unlocked;
  py::class_<SharedExecutable>(module, "Executable")
      .def_static(
          "load", [](Path path) { return SharedExecutable{Executable::load(path)}; }, unlocked)
      .def(
          "save", [](Self self, Path path) { self.pointer->save(path); }, unlocked)
      .def("inputs", [](Self self) { return describe(self.pointer->signature().inputs, true); })
      .def("outputs", [](Self self) { return describe(self.pointer->signature().outputs, false); })
      .def("disassemble", [](Self self) { return to_text(self.pointer->disassemble()); })
      .def("metadata", [](Self self) {
        py::dict metadata;
        for (const auto& [key, value] : self.pointer->signature().metadata) {
          metadata[to_text(key)] = to_text(value);
        }
        return metadata;
      });
}

}  // namespace

PYBIND11_MODULE(_core, module) {
  bind_errors(module);
  bind_executable(module);
  bind_compiler(module);
  py::class_<Runner>(module, "VM")
      .def(py::init<const SharedExecutable&, int, bool, bool>())
      .def("run", &Runner::run)
      .def("profile", &Runner::profile);
}

}  // namespace supple::python
