#include "vm/services.h"

#include <algorithm>
#include <exception>

namespace supple::vm {

Services::Services(MemoryPool& memory, int thread_count)
    : Context{.size = sizeof(Context), .threads = thread_count},
      memory_(memory),
      scratch_(thread_count),
      pool_(thread_count) {
  parallel_for = [](Context* context, Task task, void* closure, int64_t count, int64_t bytes) {
    auto& self = *static_cast<Services*>(context);
    if (count <= 0) return;
    // An exception must not unwind through generated code.
    try {
      self.in_loop_ ? self.run_nested(task, closure, count, bytes)
                    : self.run(task, closure, count, bytes);
    } catch (const std::exception&) {
      self.record(kNoScratch, 0, {&bytes, 1});
    }
  };
  fail = [](Context* context, int64_t check, const int64_t* values, int64_t count) {
    static_cast<Services*>(context)->record(kFailedCheck, check, {values, values + count});
  };
}

Services::~Services() {
  for (const Block block : scratch_) {
    if (block.data != nullptr) memory_.release_storage(block);
  }
}

void Services::run(Task task, void* closure, int64_t count, int64_t scratch_bytes) {
  for (Block& block : std::span(scratch_).first(count == 1 ? 1 : scratch_.size())) {
    prepare_scratch(block, scratch_bytes);
  }
  in_loop_ = true;
  pool_.run(task, closure, count, scratch_.data());
  in_loop_ = false;
}

/// A loop inside a task stays on the task's thread, which may touch neither pool.
void Services::run_nested(Task task, void* closure, int64_t count, int64_t scratch_bytes) {
  const Block scratch = allocate_block(padded(scratch_bytes));
  for (int64_t index = 0; index < count; ++index) task(closure, index, scratch.data);
  free_block(scratch);
}

void Services::prepare_scratch(Block& block, int64_t bytes) {
  if (!memory_.checked() && block.capacity >= padded(bytes)) return;
  if (block.data != nullptr) memory_.release_storage(block);
  block = {};
  block = memory_.allocate_storage(bytes);
}

void Services::record(int64_t cause, int64_t check, std::span<const int64_t> values) {
  const std::atomic_ref shared_status(status);
  int64_t none = 0;
  if (shared_status.load() != 0 || !shared_status.compare_exchange_strong(none, cause)) return;
  check_ = check;
  value_count_ = std::min(values.size(), values_.size());
  std::copy_n(values.begin(), value_count_, values_.begin());
}

}  // namespace supple::vm
