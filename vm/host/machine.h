#pragma once

#include <memory>

#include "supple/vm.h"
#include "vm/cuda/device.h"
#include "vm/interpreter/interpreter.h"
#include "vm/interpreter/profiler.h"
#include "vm/memory/heap.h"

namespace supple::vm {

/// All that a run changes. It serves one run at a time, and keeps its memory for the next.
struct Machine {
  /// `module` is null unless the program is for a GPU.
  Machine(const Program& program, const Code& code, const cuda::Module* module,
          const VMOptions& options, const ThreadConfig& thread_config, RandomSeries& random)
      : profiler(options.profile ? std::make_unique<Profiler>() : nullptr),
        heap(options.checked, options.allocator),
        device(module ? std::make_unique<cuda::Device>(*module, program, heap, options) : nullptr),
        interpreter(program, code, heap, thread_config, profiler.get(), options.custom_operators,
                    random) {
    heap.report_to(profiler.get());
    if (!options.reserve) return;
    if (options.memory_limit > 0) heap.memory().set_limit(options.memory_limit, 0);
    interpreter.reserve();
  }

  std::unique_ptr<Profiler> profiler;
  Heap heap;
  std::unique_ptr<cuda::Device> device;
  Interpreter interpreter;
};

}  // namespace supple::vm
