#include "vm/c_api/handles.h"

using namespace supple;
using namespace supple::c_api;

struct supple_vm {
  VM vm;
};

namespace {

class HostAllocator : public std::pmr::memory_resource {
 public:
  explicit HostAllocator(const supple_vm_options& options) : options_(options) {
    if (options.allocate == nullptr || options.deallocate == nullptr) {
      throw Error("an allocator needs both allocate and deallocate");
    }
  }

 private:
  void* do_allocate(size_t bytes, size_t alignment) override {
    void* block = options_.allocate(options_.allocator, bytes, alignment);
    if (block == nullptr) throw std::bad_alloc();
    if (reinterpret_cast<uintptr_t>(block) % alignment == 0) return block;
    do_deallocate(block, bytes, alignment);
    throw Error(
        str("the host's allocator gave a block that is not aligned to ", alignment, " bytes"));
  }

  void do_deallocate(void* block, size_t bytes, size_t) override {
    options_.deallocate(options_.allocator, block, bytes);
  }

  bool do_is_equal(const memory_resource& other) const noexcept override { return this == &other; }

  supple_vm_options options_;
};

ParallelFor host_pool(const supple_vm_options& options) {
  using Task = std::function<void(int)>;
  return [parallel_for = options.parallel_for, pool = options.pool](int count, const Task& task) {
    const auto call = [](void* closure, int i) { (*static_cast<const Task*>(closure))(i); };
    parallel_for(pool, count, call, const_cast<Task*>(&task));
  };
}

VMOptions convert(const supple_vm_options& given) {
  if (given.mode != SUPPLE_LATENCY && given.mode != SUPPLE_THROUGHPUT) {
    throw Error(str("mode ", static_cast<int>(given.mode), " is unknown"));
  }
  VMOptions options = {.threads = given.threads,
                       .checked = given.checked != 0,
                       .mode = given.mode == SUPPLE_LATENCY ? Mode::Latency : Mode::Throughput,
                       .pin_cores = given.pin_cores,
                       .pin_one_per_core = given.pin_one_per_core != 0,
                       .memory_limit = given.memory_limit};
  options.device = static_cast<int>(std::clamp<int64_t>(given.device, -1, INT32_MAX));
  options.stream = given.stream;
  options.reserve = given.reserve != 0;
  options.concurrent_runs =
      static_cast<int>(std::clamp<int64_t>(given.concurrent_runs, -1, INT32_MAX));
  if (given.seed != nullptr) options.seed = *given.seed;
  options.series_per_node = given.series_per_node != 0;
  options.device_outputs = given.device_outputs != 0;
  if (given.parallel_for != nullptr) options.parallel_for = host_pool(given);
  if (given.allocate != nullptr || given.deallocate != nullptr) {
    options.allocator = std::make_shared<HostAllocator>(given);
  }
  for (const supple_custom_operator& each :
       list(given.custom_operators, given.custom_operator_count, "the list of custom operators")) {
    options.custom_operators.push_back(adopt_operator(each));
  }
  for (const auto [input, output] : list(given.state, given.state_count, "the list of state")) {
    required(input, "the name of a state's input");
    if (!options.state.emplace(input, required(output, "the name of a state's output")).second) {
      throw Error(str("input '", input, "' is bound twice"));
    }
  }
  return options;
}

/// `take` gives what the map holds for one of the `values`.
template <typename Held, typename Take>
std::map<std::string, Held> by_name(std::span<const supple_named_value> values, const char* kind,
                                    Take take) {
  std::map<std::string, Held> result;
  for (const auto [name, value] : values) {
    if (name == nullptr) throw Error(str("the name of an ", kind, " is null"));
    try {
      if (!result.emplace(name, take(*required(value, "its value"))).second) {
        throw Error("it is given twice");
      }
    } catch (const Error& error) {
      throw Error(str(kind, " '", name, "': ", error.what()));
    }
  }
  return result;
}

RunOptions convert(const supple_run_options& given) {
  RunOptions options = {.trim = given.trim != 0};
  options.buffers = by_name<Tensor>(list(given.buffers, given.buffer_count, "the list of buffers"),
                                    "output", [](const supple_value& buffer) {
                                      if (buffer.is_copy) throw Error("its buffer is strided");
                                      return buffer.value.tensor();
                                    });
  if (given.timeout_ns != 0) {
    const std::chrono::nanoseconds timeout(std::clamp<int64_t>(given.timeout_ns, 0, INT64_MAX / 2));
    options.deadline = std::chrono::steady_clock::now() + timeout;
  }
  if (given.should_stop != nullptr) {
    options.should_stop = [ask = given.should_stop, context = given.context] {
      return ask(context) != 0;
    };
  }
  return options;
}

}  // namespace

supple_error* supple_vm_create(const supple_executable* executable,
                               const supple_vm_options* options, supple_vm** vm) {
  return produce(vm, [&] {
    return new supple_vm{VM(required(executable, "the executable")->executable,
                            convert(read_sized(options, "supple_vm_options")))};
  });
}

void supple_vm_free(supple_vm* vm) { delete vm; }

supple_error* supple_vm_run(supple_vm* vm, const supple_named_value* inputs, size_t input_count,
                            const supple_run_options* options, supple_value** outputs,
                            size_t output_count) {
  return guarded([&] {
    std::ranges::fill(list(outputs, output_count, "the list of outputs"), nullptr);
    const size_t expected = required(vm, "the VM")->vm.signature().outputs.size();
    if (output_count != expected) {
      throw Error(str("output_count must be ", expected, " for this model, not ", output_count));
    }
    // Once the run has changed the state, nothing may fail.
    std::vector<std::unique_ptr<supple_value>> handles(output_count);
    for (auto& handle : handles) handle = std::make_unique<supple_value>();
    std::vector<Value> values =
        vm->vm.run(by_name<Value>(list(inputs, input_count, "the list of inputs"), "input",
                                  [](const supple_value& input) { return input.value; }),
                   convert(read_sized(options, "supple_run_options")));
    for (size_t number = 0; number < output_count; ++number) {
      handles[number]->value = std::move(values[number]);
      outputs[number] = handles[number].release();
    }
  });
}

void supple_vm_cancel(supple_vm* vm) { vm->vm.cancel(); }

int supple_vm_threads(const supple_vm* vm) { return vm->vm.threads(); }

supple_error* supple_vm_state(const supple_vm* vm, const char* input, supple_value** value) {
  return produce(value, [&] {
    return new supple_value{required(vm, "the VM")->vm.state(required(input, "the input's name"))};
  });
}

supple_error* supple_vm_reset_state(supple_vm* vm) {
  return guarded([&] { required(vm, "the VM")->vm.reset_state(); });
}

supple_error* supple_vm_truncate_state(supple_vm* vm, int64_t length, int64_t axis,
                                       const char* input) {
  return guarded([&] {
    std::vector<std::string> inputs;
    if (input != nullptr) inputs.emplace_back(input);
    required(vm, "the VM")->vm.truncate_state(length, axis, inputs);
  });
}

supple_error* supple_vm_trim(supple_vm* vm) {
  return guarded([&] { required(vm, "the VM")->vm.trim(); });
}

supple_error* supple_vm_held_bytes(const supple_vm* vm, int64_t* bytes) {
  return guarded([&] {
    *required(bytes, "the pointer for the result") = required(vm, "the VM")->vm.held_bytes();
  });
}
