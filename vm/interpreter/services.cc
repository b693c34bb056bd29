#include "vm/interpreter/services.h"

#include <algorithm>
#include <utility>

#include "vm/cuda/device.h"

namespace supple::vm {

void Services::attempt(const auto& service) {
  try {
    if (status == 0) service();
  } catch (...) {
    if (record(kFailedLoop, 0, {})) loop_failure_ = std::current_exception();
  }
}

Services::Services(MemoryPool& memory, const ThreadConfig& thread_config)
    : Context{.size = sizeof(Context), .threads = thread_config.threads},
      memory_(memory),
      thread_count_(thread_config.threads),
      scratch_(kLevels * thread_config.threads),
      pool_(thread_config) {
  parallel_for = [](Context* context, Task task, void* closure, int64_t count, int64_t bytes) {
    auto& self = *static_cast<Services*>(context);
    if (count <= 0) return;
    // An exception must not unwind through generated code.
    try {
      self.is_shared_ ? self.run_alone(task, closure, count, bytes)
                      : self.run(task, closure, count, bytes);
    } catch (...) {
      if (self.record(kFailedLoop, 0, {&bytes, 1})) self.loop_failure_ = std::current_exception();
    }
  };
  launch = [](Context* context, const char* name, const int64_t* grid, int64_t block,
              int64_t shared_bytes, const int64_t* arguments, int64_t count) {
    auto& self = *static_cast<Services*>(context);
    self.attempt([&] {
      self.device_->launch(name, std::span<const int64_t, 3>(grid, 3), block, shared_bytes,
                           {arguments, arguments + count});
    });
  };
  device_scratch = [](Context* context, int64_t bytes) {
    auto& self = *static_cast<Services*>(context);
    int64_t address = 0;
    self.attempt([&] { address = reinterpret_cast<int64_t>(self.device_->scratch(bytes)); });
    return address;
  };
  device_counters = [](Context* context) {
    return reinterpret_cast<int64_t>(static_cast<Services*>(context)->device_->counters());
  };
  fail = [](Context* context, int64_t check, const int64_t* values, int64_t count) {
    static_cast<Services*>(context)->record(kFailedCheck, check, {values, values + count});
  };
}

void Services::release_scratch() {
  for (MemoryBlock& block : scratch_) free_scratch(block);
}

void Services::free_scratch(MemoryBlock& block) {
  if (block.data == nullptr) return;
  memory_.checked() ? memory_.release_storage(block) : memory_.discard(block);
  block = {};
}

void Services::throw_loop_failure() const {
  try {
    std::rethrow_exception(loop_failure_);
  } catch (const OutOfMemory&) {
    // Only a parallel loop records its size. The device names its own.
    if (value_count_ == 0) throw;
    const std::optional<int64_t> most = memory_.limit();
    const std::string limit = most ? str(": the memory limit is ", *most, " bytes") : "";
    throw OutOfMemory(str("cannot allocate ", values_[0], " bytes of scratch", limit));
  } catch (const std::bad_alloc&) {
    throw OutOfMemory("out of memory");
  } catch (const std::exception& error) {
    throw Error(error.what());
  } catch (...) {
    throw Error("the host's parallel_for or allocator has thrown an exception");
  }
}

void Services::run(Task task, void* closure, int64_t count, int64_t scratch_bytes) {
  const Nesting nesting(*this, /*is_shared=*/count > 1 && thread_count_ > 1);
  MemoryBlock* blocks = &scratch_.at(static_cast<size_t>(level_ - 1) * thread_count_);
  for (MemoryBlock& block : std::span(blocks, count == 1 ? 1 : thread_count_))
    prepare_scratch(block, scratch_bytes);
  pool_.run(task, closure, count, blocks);
  if (level_ > 1 || inner_bytes_ == 0) return;
  // The next time, any thread may get the task whose own loops took the most.
  const int64_t most = std::exchange(inner_bytes_, 0);
  for (MemoryBlock& block : std::span(scratch_).subspan(thread_count_))
    prepare_scratch(block, most);
}

/// A loop inside a task that runs beside others stays on the task's thread.
void Services::run_alone(Task task, void* closure, int64_t count, int64_t scratch_bytes) {
  MemoryBlock& block = scratch_.at(level_ * thread_count_ + ThreadPool::current_thread());
  if (memory_.checked() || block.capacity < padded(scratch_bytes)) {
    const std::scoped_lock lock(memory_mutex_);
    prepare_scratch(block, scratch_bytes);
    inner_bytes_ = std::max(inner_bytes_, scratch_bytes);
  }
  for (int64_t index = 0; index < count; ++index) task(closure, index, block.data);
}

Services::Nesting::Nesting(Services& services, bool is_shared) : services_(services) {
  ++services.level_;
  services.is_shared_ = is_shared;
  services.threads = is_shared ? 1 : services.thread_count_;
}

Services::Nesting::~Nesting() {
  --services_.level_;
  services_.is_shared_ = false;
  services_.threads = services_.thread_count_;
}

void Services::prepare_scratch(MemoryBlock& block, int64_t bytes) {
  if (!memory_.checked() && block.capacity >= padded(bytes)) return;
  free_scratch(block);
  block =
      memory_.checked() ? memory_.allocate_storage(bytes) : memory_.allocate_lasting(padded(bytes));
}

/// Returns whether this failure is the first.
bool Services::record(int64_t cause, int64_t check, std::span<const int64_t> values) {
  const std::atomic_ref shared_status(status);
  int64_t none = 0;
  if (shared_status.load() != 0 || !shared_status.compare_exchange_strong(none, cause))
    return false;
  check_ = check;
  value_count_ = std::min(values.size(), values_.size());
  std::copy_n(values.begin(), value_count_, values_.begin());
  return true;
}

}  // namespace supple::vm
