#include "vm/cuda/device.h"

#include <algorithm>
#include <array>
#include <utility>

#include "vm/cuda/fence.h"

namespace supple::vm::cuda {
namespace {

/// What kernels may assume of a tensor's address.
constexpr Address kTensorAlignment = 16;
/// Up to this size, a copy costs less than the question whether the host's memory is pinned.
constexpr int64_t kAlwaysStaged = int64_t{64} << 10;
/// How many copies from the host's own pinned memory may be queued. Each keeps its source alive.
constexpr size_t kMostSources = 256;
/// Queued work cannot be cancelled, so the host stays at most two batches of kernel calls ahead.
/// The device still has a whole batch to do when the host goes on.
constexpr int64_t kCallsInBatch = 32;
constexpr size_t kZeroedBytes = sizeof(DeviceFailure) + kDeviceCounters * sizeof(uint32_t);

std::shared_ptr<CUstream_st> stream_for(const Context& context, const VMOptions& options) {
  if (options.stream) return context.borrow_stream(static_cast<CUstream_st*>(options.stream));
  // A blocking stream follows the default one, where most hosts make their inputs.
  return context.make_stream(kBlockingStream);
}

bool is_staged(const std::byte* host, int64_t bytes) {
  return bytes <= kAlwaysStaged || !is_pinned(host) || !is_pinned(host + bytes - 1);
}

}  // namespace

Device::Device(const Module& module, const Program& program, Heap& heap, const VMOptions& options)
    : Device(module, program, heap, options, Current(module.context())) {}

Device::Device(const Module& module, const Program& program, Heap& heap, const VMOptions& options,
               const Current& /*current*/)
    : module_(module),
      program_(program),
      heap_(heap),
      keeps_outputs_(options.device_outputs),
      is_hosts_stream_(options.stream != nullptr),
      stream_(stream_for(module.context(), options)),
      batch_end_(module.context().make_event()),
      staging_(module.context(), stream_.get()),
      failure_(module.context().allocate_owned(kZeroedBytes)),
      fetched_failure_(module.context().allocate_pinned(sizeof(DeviceFailure))),
      pool_(module.context(), stream_.get(), options.checked),
      row_copier_(*this, heap),
      sources_(heap) {
  if (options.memory_limit > 0) limit_ = options.memory_limit;
  refuse_capture();
  clear_failure();
  heap.use_device(this);
}

void Device::refuse_capture() const {
  if (!is_hosts_stream_ || !is_captured(stream_.get())) return;
  throw Error(
      "the VM's stream is taken by the capture of a CUDA graph, which cannot hold the VM's work");
}

/// It waits, because the handle of a per-thread stream means another stream to the next caller.
void Device::clear_failure() {
  driver().fill(address_of(failure_.get()), 0, kZeroedBytes, stream_.get());
  driver().wait_for_stream(stream_.get());
}

void Device::trim() {
  const Current current(module_.context());
  pool_.trim();
}

void Device::run(int64_t state_bytes, const std::function<void()>& work,
                 const std::function<void()>& conclude) {
  const Current current(module_.context());
  refuse_capture();
  pool_.begin_run(limit_, state_bytes);
  try {
    finish(work);
    conclude();
  } catch (...) {
    // Only a device that has faulted fails here, and that has lost all its memory.
    module_.context().clean_up([&] { finish([&] { row_copier_.roll_back(); }); });
    row_copier_.commit();
    throw;
  }
  row_copier_.commit();
}

void Device::finish(const std::function<void()>& work) {
  try {
    work();
  } catch (...) {
    staging_.drop_deliveries();
    wait();
    throw;
  }
  wait();
}

void Device::wait() {
  release_scratch();
  auto& failure = *reinterpret_cast<DeviceFailure*>(fetched_failure_.get());
  failure.tag = 0;
  const Address record = address_of(failure_.get());
  // A kernel that has faulted fails every call, so only the last status matters.
  if (std::exchange(has_launched_, false))
    driver().copy_out.attempt(&failure, record, sizeof failure, stream_.get());
  const int status =
      std::exchange(is_busy_, false) ? driver().wait_for_stream.attempt(stream_.get()) : 0;
  if (status != 0) staging_.drop_deliveries();
  staging_.stream_is_idle();
  calls_ = 0;
  sources_.pop(sources_.values().size());
  destinations_.clear();
  pool_.stream_is_idle();
  if (status != 0) fail_call(driver().wait_for_stream.name, status);
  if (failure.tag == 0) return;
  clear_failure();
  const size_t count = std::clamp<int64_t>(failure.count, 0, DeviceFailure::kMostValues);
  fail_check(program_, failure.tag - 1 + failure.check, {failure.values, count});
}

Register Device::constant(int32_t number) {
  return heap_.make_device_storage({}, module_.constant(number));
}

Register Device::make_storage(int64_t bytes, AllocationHint* hint) {
  const MemoryBlock block = pool_.allocate(bytes, hint);
  // A checked pool has queued a fill.
  is_busy_ = true;
  try {
    return heap_.make_device_storage(block, block.data, bytes);
  } catch (...) {
    pool_.release(block);
    throw;
  }
}

Register Device::to_device(Register buffer, int64_t bytes) {
  if (is_on_device(buffer) && address_of(buffer.data) % kTensorAlignment == 0)
    return retain(buffer_of(buffer));
  Held result(heap_, make_storage(bytes));
  copy(result.get().data, buffer, bytes);
  return result.take();
}

Register Device::to_host(Register buffer, int64_t bytes) {
  if (!is_on_device(buffer)) return retain(buffer_of(buffer));
  Held result(heap_, heap_.make_storage(bytes));
  copy_out({std::shared_ptr<void>(), result.get().data}, buffer.data, bytes);
  if (bytes > 0) wait();
  return result.take();
}

void Device::copy(std::byte* to, Register from, int64_t bytes) {
  if (bytes == 0 || to == from.data) return;
  if (is_on_device(from)) {
    is_busy_ = true;
    return driver().copy_within(address_of(to), address_of(from.data), bytes, stream_.get());
  }
  if (is_staged(from.data, bytes)) return copy_in(to, {from.data, static_cast<size_t>(bytes)});
  if (sources_.values().size() == kMostSources) wait();
  sources_.push(retain(from));
  is_busy_ = true;
  driver().copy_in(address_of(to), from.data, bytes, stream_.get());
}

void Device::copy_rows(std::byte* to, Register from, int64_t rows, int64_t width, int64_t pitch) {
  const int64_t bytes = rows * width;
  if (rows == 1 || bytes == 0) return copy(to, from, bytes);
  const Held source(heap_, is_on_device(from) ? retain(from) : to_device(from, bytes));
  row_copier_.copy(std::array{RowCopy{to, source.get().data, rows, width, pitch, width}});
}

void Device::copy_in(std::byte* to, std::span<const std::byte> from) {
  is_busy_ = true;
  staging_.copy_in(to, from.data(), std::ssize(from));
}

void Device::copy_out(const std::shared_ptr<std::byte>& to, const std::byte* from, int64_t bytes) {
  if (bytes == 0) return;
  is_busy_ = true;
  if (is_staged(to.get(), bytes)) return staging_.copy_out(to, from, bytes);
  destinations_.push_back(to);
  driver().copy_out(to.get(), address_of(from), bytes, stream_.get());
}

void Device::begin_call(int32_t site) {
  release_scratch();
  tag_ = site + 1;
  if (++calls_ % kCallsInBatch != 0) return;
  if (calls_ > kCallsInBatch) driver().wait_for_event(batch_end_.get());
  driver().record_event(batch_end_.get(), stream_.get());
}

void Device::release_scratch() {
  for (const MemoryBlock block : scratch_) pool_.release(block);
  scratch_.clear();
}

std::byte* Device::scratch(int64_t bytes) {
  scratch_.reserve(scratch_.size() + 1);
  is_busy_ = true;
  return scratch_.emplace_back(pool_.allocate(bytes, nullptr)).data;
}

void Device::launch(const char* name, std::span<const int64_t, 3> grid, int64_t threads,
                    int64_t shared_bytes, std::span<const int64_t> arguments) {
  if (std::ranges::min(grid) <= 0) return;
  if (grid[0] > INT32_MAX || std::max(grid[1], grid[2]) > UINT16_MAX) {
    throw Error(str("it is too large for a GPU: it needs a grid of ", grid[0], " by ", grid[1],
                    " by ", grid[2], " blocks"));
  }
  Entry& entry = entries_[name];
  if (shared_bytes > entry.shared_bytes) entry = {module_.entry(name, shared_bytes), shared_bytes};
  Address record = address_of(failure_.get());
  parameters_.clear();
  for (const int64_t& argument : arguments) parameters_.push_back(const_cast<int64_t*>(&argument));
  parameters_.insert(parameters_.end(), {&record, &tag_});
  is_busy_ = has_launched_ = true;
  driver().launch(entry.handle, grid[0], grid[1], grid[2], threads, 1, 1, shared_bytes,
                  stream_.get(), parameters_.data(), nullptr);
}

}  // namespace supple::vm::cuda
