#include "vm/cuda/device.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>

namespace supple::vm::cuda {
namespace {

/// What kernels may assume of a tensor's address.
constexpr Address kTensorAlignment = 16;
/// The driver may wait for the stream before it copies ordinary memory, so copies up to this size
/// go by way of pinned memory.
constexpr size_t kLargestStaged = size_t{64} << 10;
constexpr size_t kStagingBytes = size_t{1} << 20;
/// How many other copies to the device may be queued, each of which keeps its source alive.
constexpr size_t kMostSources = 256;
/// Queued work cannot be cancelled, so the host stays at most two batches of kernel calls ahead.
/// The device still has a whole batch to do when the host goes on.
constexpr int64_t kCallsInBatch = 32;
constexpr size_t kZeroedBytes = sizeof(DeviceFailure) + kDeviceCounters * sizeof(uint32_t);

std::shared_ptr<CUstream_st> stream_for(const Context& context, const VMOptions& options) {
  if (options.stream) return {std::shared_ptr<void>(), static_cast<CUstream_st*>(options.stream)};
  // A blocking stream follows the default one, where most hosts make their inputs.
  const Current current(context);
  CUstream_st* stream = nullptr;
  driver().create_stream(&stream, kBlockingStream);
  return context.own(stream, driver().destroy_stream);
}

}  // namespace

struct Device::Pinned {
  DeviceFailure failure;
  std::array<std::byte, kStagingBytes> staging;
};

Device::Device(const Module& module, const Program& program, Heap& heap, const VMOptions& options)
    : module_(module),
      program_(program),
      heap_(heap),
      keeps_outputs_(options.device_outputs),
      stream_(stream_for(module.context(), options)),
      pool_(module.context(), stream_.get(), options.checked),
      sources_(heap) {
  if (options.memory_limit > 0) limit_ = options.memory_limit;
  const Context& context = module.context();
  const Current current(context);
  void* pinned = nullptr;
  driver().allocate_pinned(&pinned, sizeof(Pinned));
  pinned_ = context.own(static_cast<Pinned*>(pinned), driver().free_pinned);
  failure_ = context.allocate(kZeroedBytes);
  clear_failure();
  CUevent_st* event = nullptr;
  driver().create_event(&event, kUntimedEvent);
  batch_end_ = context.own(event, driver().destroy_event);
  heap.use_device(this);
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

void Device::run(int64_t state_bytes, const std::function<void()>& work) {
  const Current current(module_.context());
  pool_.begin_run(limit_, state_bytes);
  try {
    work();
  } catch (...) {
    wait();
    throw;
  }
  wait();
}

void Device::wait() {
  release_scratch();
  DeviceFailure& failure = pinned_->failure;
  failure.tag = 0;
  const Address record = address_of(failure_.get());
  // A kernel that has faulted fails every call, so only the last status matters.
  if (std::exchange(has_launched_, false))
    driver().copy_out.attempt(&failure, record, sizeof failure, stream_.get());
  const int status =
      std::exchange(is_busy_, false) ? driver().wait_for_stream.attempt(stream_.get()) : 0;
  staged_bytes_ = 0;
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
  if (bytes == 0) return;
  if (is_on_device(from)) {
    is_busy_ = true;
    return driver().copy_within(address_of(to), address_of(from.data), bytes, stream_.get());
  }
  const auto size = static_cast<size_t>(bytes);
  const bool is_staged = size <= kLargestStaged;
  if (is_staged ? staged_bytes_ + size > kStagingBytes : sources_.values().size() == kMostSources)
    wait();
  const void* source = from.data;
  if (is_staged) {
    source = std::memcpy(&pinned_->staging[staged_bytes_], from.data, size);
    staged_bytes_ += round_up(bytes, kAlignment);
  } else {
    sources_.push(retain(from));
  }
  is_busy_ = true;
  driver().copy_in(address_of(to), source, size, stream_.get());
}

void Device::copy_rows(std::byte* to, Register from, int64_t rows, int64_t width, int64_t pitch) {
  constexpr int64_t kThreads = 256, kMostBlocks = 4096;
  const int64_t bytes = rows * width;
  if (rows == 1 || bytes == 0) return copy(to, from, bytes);
  const Held source(heap_, is_on_device(from) ? retain(from) : to_device(from, bytes));
  const std::array<int64_t, 3> grid = {std::min(bytes / kThreads + 1, kMostBlocks), 1, 1};
  const std::array arguments = {reinterpret_cast<int64_t>(to),
                                reinterpret_cast<int64_t>(source.get().data), bytes, width, pitch};
  launch(kCopyRows, grid, kThreads, 0, arguments);
}

void Device::copy_out(const std::shared_ptr<std::byte>& to, const std::byte* from, int64_t bytes) {
  if (bytes == 0) return;
  destinations_.push_back(to);
  is_busy_ = true;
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
