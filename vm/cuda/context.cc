#include "vm/cuda/context.h"

#include <array>
#include <map>
#include <mutex>

#include "supple/vm.h"
#include "vm/cuda/fence.h"
#include "vm/threads/fork.h"

namespace supple::vm::cuda {
namespace {

/// The driver, if this is the process that started it.
const Driver& own_driver() {
  const Driver& api = driver();
  static const int64_t kGeneration = fork_generation();
  if (fork_generation() != kGeneration) {
    throw Error(
        "CUDA cannot be used in a process that was forked after its parent had used it: start "
        "the process with spawn, or fork before the first VM is made");
  }
  return api;
}

}  // namespace

const Context& Context::of(int number) {
  int count = 0;
  own_driver().count_devices(&count);
  if (number < 0 || number >= count) {
    throw Error(
        str("there is no CUDA device ", number, ": the driver finds ", count, ", numbered from 0"));
  }
  static std::mutex mutex;
  // Tensors may be released after static objects are destroyed.
  static auto& contexts = *new std::map<int, std::unique_ptr<const Context>>;
  const std::scoped_lock lock(mutex);
  std::unique_ptr<const Context>& context = contexts[number];
  if (!context) context.reset(new Context(number));
  return *context;
}

Context::Context(int number) : number_(number) {
  int device = 0, major = 0, minor = 0;
  std::array<char, 256> name = {};
  driver().get_device(&device, number);
  driver().device_attribute(&major, kMajorCapability, device);
  driver().device_attribute(&minor, kMinorCapability, device);
  driver().device_name(name.data(), name.size() - 1, device);
  driver().retain_context(&handle_, device);
  capability_ = 10 * major + minor;
  name_ = name.data();
}

void Context::clean_up(const std::function<void()>& release) const noexcept try {
  const Current current(*this);
  release();
} catch (const std::exception&) {  // NOLINT(bugprone-empty-catch): nobody is left to tell
}

void Context::free_when_idle(std::byte* data) const noexcept {
  clean_up([&] {
    wait_for_known_streams();
    driver().free(address_of(data));
  });
}

std::shared_ptr<CUstream_st> Context::borrow_stream(CUstream_st* stream) const {
  std::unique_lock lock(mutex_);
  const auto place = borrowed_.insert(stream);
  lock.unlock();
  // A forked child must not take the lock, which another thread may have held.
  return {stream, [this, place, generation = fork_generation()](CUstream_st*) {
            if (fork_generation() != generation) return;
            const std::scoped_lock again(mutex_);
            borrowed_.erase(place);
          }};
}

std::byte* Context::allocate(int64_t bytes) const {
  if (bytes == 0) return nullptr;
  Address address = 0;
  const int status = driver().allocate.attempt(&address, bytes);
  if (status == kOutOfMemory) refuse_allocation(*this, bytes);
  if (status != 0) fail_call(driver().allocate.name, status);
  return pointer_to(address);
}

std::shared_ptr<std::byte> Context::allocate_owned(int64_t bytes) const {
  if (bytes == 0) return {};
  return own(allocate(bytes), [](std::byte* data) { driver().free(address_of(data)); });
}

std::shared_ptr<std::byte> Context::allocate_pinned(int64_t bytes) const {
  void* data = nullptr;
  driver().allocate_pinned(&data, bytes);
  return own(static_cast<std::byte*>(data), driver().free_pinned);
}

std::shared_ptr<CUstream_st> Context::make_stream(unsigned flags) const {
  CUstream_st* stream = nullptr;
  driver().create_stream(&stream, flags);
  return own(stream, driver().destroy_stream);
}

std::shared_ptr<CUevent_st> Context::make_event() const {
  CUevent_st* event = nullptr;
  driver().create_event(&event, kUntimedEvent);
  return own(event, driver().destroy_event);
}

void Context::wait_for_known_streams() const {
  Fence fence;
  fence.add(*this, nullptr);
  {
    const std::scoped_lock lock(mutex_);
    for (auto at = borrowed_.begin(); at != borrowed_.end(); at = borrowed_.upper_bound(*at))
      fence.add(*this, *at);
  }
  fence.wait();
}

Current::Current(const Context& context) {
  own_driver().push_context(context.handle_);
  driver().exchange_capture_mode.attempt(&capture_mode_);
}

Current::~Current() {
  driver().exchange_capture_mode.attempt(&capture_mode_);
  CUctx_st* popped = nullptr;
  driver().pop_context.attempt(&popped);
}

void refuse_allocation(const Context& context, int64_t bytes) {
  throw OutOfMemory(str("cannot allocate ", bytes, " bytes on CUDA device ", context.number()));
}

}  // namespace supple::vm::cuda
