#include "supple/vm.h"

#include <atomic>

#include "vm/host/boundary.h"
#include "vm/host/output_buffers.h"
#include "vm/host/request_slots.h"
#include "vm/loading/image.h"
#include "vm/routines/random_series.h"
#include "vm/threads/affinity.h"

namespace supple {
namespace {

/// The most requests that run side by side. More wait for their turn.
constexpr int kMostRequestSlots = 512;

VMOptions checked(VMOptions options, const vm::Program& program) {
  if (program.ptx.empty() && (options.device != 0 || options.stream || options.device_outputs)) {
    throw Error("device, stream and device_outputs need an executable that was compiled for CUDA");
  }
  if (options.reserve && options.checked) throw Error("a checked VM cannot reserve memory");
  if (options.memory_limit < 0) throw Error("memory_limit must not be negative");
  if (options.mode == Mode::Throughput && (options.profile || !options.state.empty())) {
    throw Error(str("throughput mode has no last run, so it takes no ",
                    options.profile ? "profile" : "state", ": use a VM with one thread for each ",
                    "stream of requests"));
  }
  if (options.concurrent_runs < 0 || options.concurrent_runs > kMostRequestSlots) {
    throw Error(str("concurrent_runs must be from 0 to ", kMostRequestSlots));
  }
  if (options.concurrent_runs > 1 && (options.profile || !options.state.empty())) {
    throw Error(str("with concurrent_runs there is no last run, so the VM takes no ",
                    options.profile ? "profile" : "state"));
  }
  if (options.concurrent_runs == 0) {
    options.concurrent_runs = options.mode == Mode::Throughput ? kMostRequestSlots : 1;
  }
  return options;
}

}  // namespace

struct [[gnu::visibility("hidden")]] VM::State {
  State(std::shared_ptr<const Executable> shared, const VMOptions& asked)
      : executable(std::move(shared)),
        program(executable->image_->program()),
        code(executable->image_->code()),
        options(checked(asked, program)),
        module(executable->image_->module(options.device)),
        thread_config(vm::configure_threads(options, vm::allowed_processors())),
        carried(program, options.state, !options.checked),
        random(program, options),
        request_slots(options.concurrent_runs) {
    if (!thread_config.caller_processors.empty())
      caller_mask.emplace(thread_config.caller_processors);
    machine_of(request_slots[0].machine);
  }

  vm::Machine& machine_of(std::unique_ptr<vm::Machine>& machine) {
    if (!machine)
      machine =
          std::make_unique<vm::Machine>(program, code, module, options, thread_config, random);
    return *machine;
  }

  /// Calls `action` with what each request slot holds, between its runs.
  void between_runs(const std::function<void(std::unique_ptr<vm::Machine>&)>& action) {
    const std::atomic<uint32_t> never = 0;
    const RunOptions patient;
    vm::StopCheck stop(never, patient);
    for (vm::RequestSlot& slot : request_slots)
      action(vm::RequestSlotGuard({&slot, 1}, stop)->machine);
  }

  std::vector<Value> run(vm::Machine& machine, const std::map<std::string, Value>& inputs,
                         const RunOptions& request, vm::StopCheck& stop);

  const std::shared_ptr<const Executable> executable;
  const vm::Program& program;
  const vm::Code& code;
  const VMOptions options;
  const vm::cuda::Module* const module;
  const vm::ThreadConfig thread_config;
  std::optional<vm::Mask> caller_mask;
  /// It binds nothing unless there is one request slot, which then guards it.
  vm::CarriedState carried;
  vm::RandomSeries random;
  std::vector<vm::RequestSlot> request_slots;
  std::atomic<uint32_t> cancellations = 0;
};

std::vector<Value> VM::State::run(vm::Machine& machine, const std::map<std::string, Value>& inputs,
                                  const RunOptions& request, vm::StopCheck& stop) {
  auto& [profiler, heap, device, interpreter] = machine;
  carried.recover();
  if (profiler) profiler->begin_run();
  heap.memory().begin_run();
  // Nothing of one request stays for the next, however the run ends.
  const std::unique_ptr<vm::RunStrings, decltype([](auto* own) { own->clear(); })> strings(
      &heap.strings());
  if (options.memory_limit > 0) heap.memory().set_limit(options.memory_limit, carried.bytes(false));

  const Signature& signature = program.signature;
  std::vector<vm::CacheUse> caches = carried.cache_uses(inputs);
  vm::OutputBuffers buffers(program, request, inputs, carried, caches);
  std::vector<Value> outputs;
  vm::HeldList held(heap);
  vm::import_inputs(signature, inputs, carried, interpreter.constants(), heap, held);
  const auto work = [&] {
    held.push(interpreter.run(held.values(), buffers, caches, stop));
    outputs = vm::export_outputs(signature, held.values().back(), buffers.all(), carried, heap);
  };
  const auto conclude = [&] {
    if (machine.profiler) machine.profiler->end_run();
    carried.advance(outputs, caches);
  };
  try {
    if (device) {
      device->run(carried.bytes(true), work, conclude);
    } else {
      work();
      conclude();
    }
  } catch (...) {
    buffers.roll_back();
    throw;
  }
  return outputs;
}

VM::VM(std::shared_ptr<const Executable> executable, const VMOptions& options) {
  if (!executable) throw Error("a VM needs an executable");
  state_ = std::make_unique<State>(std::move(executable), options);
}

VM::VM(VM&&) noexcept = default;
VM& VM::operator=(VM&&) noexcept = default;
VM::~VM() = default;

std::vector<Value> VM::run(const std::map<std::string, Value>& inputs) { return run(inputs, {}); }

std::vector<Value> VM::run(const std::map<std::string, Value>& inputs,
                           const RunOptions& options) try {
  vm::StopCheck stop(state_->cancellations, options);
  const vm::RequestSlotGuard slot(state_->request_slots, stop);
  stop.check_now();
  const vm::Confinement pinned(state_->caller_mask);
  vm::Machine& machine = state_->machine_of(slot->machine);
  std::vector<Value> outputs;
  try {
    outputs = state_->run(machine, inputs, options, stop);
  } catch (...) {
    if (options.trim) machine.interpreter.trim();
    throw;
  }
  if (options.trim) machine.interpreter.trim();
  return outputs;
} catch (const std::bad_alloc&) {
  throw OutOfMemory("out of memory");
}

void VM::cancel() { ++state_->cancellations; }

Value VM::state(const std::string& input) const {
  const Signature& signature = state_->program.signature;
  const size_t number = vm::input_number(signature, input);
  const std::optional<size_t> output = state_->carried.source_of(number);
  if (!output) throw Error(str("input '", input, "' is not bound to an output"));
  Value copy;
  state_->between_runs([&](auto&) {
    if (state_->carried.find(number) == nullptr) return;
    state_->carried.recover();
    // A heap of its own keeps the copy clear of the memory limit.
    vm::Heap heap(false, state_->options.allocator);
    heap.strings().start_from(state_->program.strings);
    vm::HeldList borrowed(heap);
    const Port& port = signature.outputs[*output];
    const Value on_host = state_->carried.dense(number);
    vm::import_value(signature, port, on_host, heap, borrowed);
    copy = vm::export_value(signature, port, borrowed.values()[0], heap);
  });
  return copy;
}

void VM::reset_state() {
  if (!state_->options.state.empty()) state_->between_runs([&](auto&) { state_->carried.reset(); });
}

void VM::truncate_state(int64_t length, int64_t axis, const std::vector<std::string>& inputs) {
  state_->between_runs([&](auto&) { state_->carried.truncate(length, axis, inputs); });
}

void VM::trim() {
  state_->between_runs([](auto& machine) {
    if (machine) machine->interpreter.trim();
  });
}

int64_t VM::held_bytes() const {
  int64_t total = 0;
  state_->between_runs([&](auto& machine) {
    if (!machine) return;
    machine->heap.memory().take_returns();
    total += machine->heap.memory().held_bytes() + state_->carried.bytes(false);
    if (machine->device)
      total += machine->device->pool().held_bytes() + state_->carried.bytes(true);
  });
  return total;
}

int VM::threads() const { return state_->thread_config.threads; }

std::optional<int> VM::device() const {
  return state_->module ? std::optional(state_->options.device) : std::nullopt;
}

const Signature& VM::signature() const { return state_->program.signature; }

Profile VM::profile() const {
  if (!state_->options.profile) throw Error("this VM was made without the profile option");
  Profile profile;
  state_->between_runs([&](auto& machine) {
    profile = state_->machine_of(machine).profiler->report(state_->program);
  });
  return profile;
}

}  // namespace supple
