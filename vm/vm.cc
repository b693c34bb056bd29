#include "supple/vm.h"

#include <mutex>

#include "vm/boundary.h"
#include "vm/image.h"
#include "vm/interpreter.h"

namespace supple {
namespace {

constexpr int kMostThreads = 1024;

int thread_count(int asked) {
  if (asked < 0 || asked > kMostThreads) {
    throw Error(str("threads must be between 1 and ", kMostThreads, ", not ", asked));
  }
  return asked > 0 ? asked : std::min(vm::available_processors(), kMostThreads);
}

}  // namespace

struct VM::State {
  State(std::shared_ptr<const Executable> shared, const VMOptions& options)
      : executable(std::move(shared)),
        program(executable->image_->program()),
        profiler(options.profile ? std::make_unique<vm::Profiler>() : nullptr),
        heap(options.checked),
        interpreter(program, executable->image_->code(), heap, thread_count(options.threads),
                    profiler.get()) {
    heap.report_to(profiler.get());
  }

  std::shared_ptr<const Executable> executable;
  const vm::Program& program;
  std::unique_ptr<vm::Profiler> profiler;
  std::mutex mutex;
  vm::Heap heap;
  vm::Interpreter interpreter;
};

VM::VM(std::shared_ptr<const Executable> executable, const VMOptions& options) {
  if (!executable) throw Error("a VM needs an executable");
  state_ = std::make_unique<State>(std::move(executable), options);
}

VM::VM(VM&&) noexcept = default;
VM& VM::operator=(VM&&) noexcept = default;
VM::~VM() = default;

std::vector<Value> VM::run(const std::map<std::string, Value>& inputs) try {
  State& state = *state_;
  const std::scoped_lock turn(state.mutex);
  if (state.profiler) state.profiler->begin_run();
  state.heap.memory().begin_run();

  const Signature& signature = state.program.signature;
  vm::HeldList arguments(state.heap);
  vm::import_inputs(signature, inputs, state.interpreter.constants(), state.heap, arguments);
  const vm::Held result(state.heap, state.interpreter.run(arguments.values()));
  std::vector<Value> outputs = vm::export_outputs(signature, result.get(), state.heap.memory());

  if (state.profiler) state.profiler->end_run();
  return outputs;
} catch (const std::bad_alloc&) {
  throw Error("out of memory");
}

Profile VM::profile() const {
  if (!state_->profiler) throw Error("this VM was made without the profile option");
  const std::scoped_lock turn(state_->mutex);
  return state_->profiler->report(state_->program);
}

}  // namespace supple
