#include "python/bindings/runner.h"

#include <pybind11/stl.h>
#include <unistd.h>

#include <algorithm>

#include "python/bindings/arrays.h"
#include "python/bindings/device_array.h"
#include "python/bindings/flag.h"
#include "python/bindings/gil.h"
#include "python/bindings/values.h"
#include "supple/vm.h"

namespace py = pybind11;

namespace supple::python {
namespace {

using Clock = std::chrono::steady_clock;

/// Lets Python's signal handlers and the user's `should_stop` end a run that has released the GIL.
class Interruptions {
 public:
  explicit Interruptions(py::handle should_stop) : should_stop_(should_stop) {
    if (should_stop.is_none() || !py::isinstance<Flag>(should_stop)) return;
    flag_ = should_stop.cast<const Flag*>();
    should_stop_ = Py_None;
  }

  bool operator()() {
    if (flag_ != nullptr && (*flag_)()) return true;
    if (should_stop_.is_none() && !is_time_for_signals()) return false;
    const Relocked locked;
    if (PyErr_CheckSignals() != 0) throw py::error_already_set();
    return !should_stop_.is_none() && py::bool_(call_back(should_stop_, py::tuple()));
  }

 private:
  /// Taking the GIL from a busy thread lasts 5 ms, and only the main thread handles signals.
  bool is_time_for_signals() {
    constexpr std::chrono::milliseconds kInterval(100);
    // The first question comes at the start, which a short run should not pay for.
    if (!std::exchange(was_asked_, true)) return false;
    const Clock::time_point now = Clock::now();
    if (next_ == Clock::time_point()) next_ = now + kInterval;
    if (now < next_) return false;
    next_ = now + kInterval;
    return gettid() == getpid();
  }

  py::handle should_stop_;
  const Flag* flag_ = nullptr;
  bool was_asked_ = false;
  Clock::time_point next_;
};

/// The driver may take minutes to compile PTX. For the CPU the GIL stays held, so that no other
/// thread forks while the executable is locked.
VM make_vm(const std::shared_ptr<const Executable>& executable, const VMOptions& options) {
  std::optional<Unlocked> unlocked;
  if (executable->uses_cuda()) unlocked.emplace();
  return VM(executable, options);
}

/// A VM that speaks in dicts.
class Runner {
 public:
  Runner(const SharedExecutable& executable, const VMOptions& options)
      : signature_(executable.pointer->signature()), vm_(make_vm(executable.pointer, options)) {
    // The VM's own stream follows the default one, which DLPack calls 1.
    if (vm_.device()) stream_ = std::max<uintptr_t>(reinterpret_cast<uintptr_t>(options.stream), 1);
    for (const Port& input : signature_.inputs) {
      if (guides_reading(input.type)) guides_.emplace(input.name, &input.type);
    }
    for (const Port& output : signature_.outputs) {
      const auto is_bound = [&](const auto& binding) { return binding.second == output.name; };
      output_names_.push_back(std::ranges::any_of(options.state, is_bound) ? py::object()
                                                                           : to_text(output.name));
    }
  }

  VM& vm() { return vm_; }

  py::dict run(const py::dict& arguments, const std::optional<py::dict>& buffers,
               std::optional<double> timeout, py::handle should_stop, bool trim) {
    Interruptions interruptions(should_stop);
    RunOptions options = {.should_stop = std::ref(interruptions), .trim = trim};
    if (timeout) {
      options.deadline =
          Clock::now() + duration_cast<Clock::duration>(std::chrono::duration<double>(*timeout));
    }
    if (buffers) options.buffers = convert_buffers(*buffers);
    std::map<std::string, Value> inputs;
    for (const auto [key, object] : arguments) {
      std::string name = to_bytes(key);
      Value value = convert_input(name, py::reinterpret_borrow<py::object>(object));
      inputs.emplace(std::move(name), std::move(value));
    }
    std::vector<Value> outputs;
    {
      const Unlocked unlocked;
      outputs = vm_.run(inputs, options);
    }
    py::dict result;
    for (size_t number = 0; number < outputs.size(); ++number) {
      if (output_names_[number]) result[output_names_[number]] = to_object(outputs[number]);
    }
    return result;
  }

  py::object state(const py::str& input) const {
    const std::string name = to_bytes(input);
    Value value;
    {
      const Unlocked unlocked;
      value = vm_.state(name);
    }
    return to_object(value);
  }

  py::tuple profile() const {
    Profile profile;
    {
      const Unlocked unlocked;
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
      const auto guide = guides_.find(name);
      return guide == guides_.end() ? to_value(object, stream_) : to_value(object, *guide->second);
    } catch (const Error& error) {
      const auto port = std::ranges::find(signature_.inputs, name, &Port::name);
      // The VM refuses the name, which is the first thing to correct.
      if (port == signature_.inputs.end()) return {};
      throw Error(
          str("input '", name, "': expected ", to_string(port->type), ", got ", error.what()));
    }
  }

  std::map<std::string, Tensor> convert_buffers(const py::dict& arrays) const {
    std::map<std::string, Tensor> buffers;
    for (const auto [key, array] : arrays) {
      const std::string name = to_bytes(key);
      try {
        const Tensor buffer = to_tensor(array, stream_);
        // A strided one has been copied to the host.
        if (!py::isinstance<py::array>(array) && !buffer.device()) throw Error("not contiguous");
        buffers.emplace(name, buffer);
      } catch (const Error& error) {
        throw Error(str("output '", name, "': its buffer is ", error.what()));
      }
    }
    return buffers;
  }

  const Signature& signature_;
  VM vm_;
  Stream stream_;
  std::map<std::string, const ValueType*> guides_;
  std::vector<py::object> output_names_;  ///< Null for those that stay as state.
};

}  // namespace

void bind_vm(py::module_& module) {
  bind_device_array(module);
  py::class_<VMOptions>(module, "VMOptions")
      .def(py::init<>())
      .def_readwrite("threads", &VMOptions::threads)
      .def_readwrite("checked", &VMOptions::checked)
      .def_readwrite("profile", &VMOptions::profile)
      .def_readwrite("pin_cores", &VMOptions::pin_cores)
      .def_readwrite("pin_one_per_core", &VMOptions::pin_one_per_core)
      .def_readwrite("reserve", &VMOptions::reserve)
      .def_readwrite("concurrent_runs", &VMOptions::concurrent_runs)
      .def_readwrite("seed", &VMOptions::seed)
      .def_readwrite("series_per_node", &VMOptions::series_per_node)
      .def_readwrite("memory_limit", &VMOptions::memory_limit)
      .def_readwrite("custom_operators", &VMOptions::custom_operators)
      .def_readwrite("device", &VMOptions::device)
      .def_readwrite("device_outputs", &VMOptions::device_outputs)
      .def("use_stream",
           [](VMOptions& self, const py::int_& handle) {
             self.stream = PyLong_AsVoidPtr(handle.ptr());
           })
      .def("prefer_throughput", [](VMOptions& self) { self.mode = Mode::Throughput; })
      .def("bind", [](VMOptions& self, const py::str& input, const py::str& output) {
        self.state[to_bytes(input)] = to_bytes(output);
      });

  const py::call_guard<Unlocked> unlocked;
  py::class_<Runner>(module, "VM")
      .def(py::init<const SharedExecutable&, const VMOptions&>())
      .def("run", &Runner::run)
      .def("state", &Runner::state)
      .def("profile", &Runner::profile)
      .def("cancel", [](Runner& self) { self.vm().cancel(); })
      .def("threads", [](Runner& self) { return self.vm().threads(); })
      .def(
          "reset_state", [](Runner& self) { self.vm().reset_state(); }, unlocked)
      .def(
          "truncate_state",
          [](Runner& self, int64_t length, int64_t axis, const std::vector<std::string>& inputs) {
            self.vm().truncate_state(length, axis, inputs);
          },
          unlocked)
      .def(
          "trim", [](Runner& self) { self.vm().trim(); }, unlocked)
      .def("held_bytes", [](Runner& self) { return self.vm().held_bytes(); }, unlocked);
}

}  // namespace supple::python
