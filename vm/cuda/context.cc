#include "vm/cuda/context.h"

#include <array>
#include <map>
#include <mutex>

#include "supple/vm.h"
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
  static auto& contexts = *new std::map<int, Context>;
  const std::scoped_lock lock(mutex);
  const auto found = contexts.find(number);
  return (found != contexts.end() ? found : contexts.emplace(number, Context(number)).first)
      ->second;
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

std::shared_ptr<std::byte> Context::allocate(int64_t bytes) const {
  if (bytes == 0) return {};
  Address address = 0;
  const int status = driver().allocate.attempt(&address, bytes);
  if (status == kOutOfMemory) refuse_allocation(*this, bytes);
  if (status != 0) fail_call(driver().allocate.name, status);
  return {pointer_to(address), [this](std::byte* data) { free_when_idle(data); }};
}

void Context::free_when_idle(std::byte* data) const noexcept {
  clean_up([&] {
    driver().wait_for_context();
    driver().free(address_of(data));
  });
}

Current::Current(const Context& context) { own_driver().push_context(context.handle_); }

Current::~Current() {
  CUctx_st* popped = nullptr;
  driver().pop_context.attempt(&popped);
}

void refuse_allocation(const Context& context, int64_t bytes) {
  throw OutOfMemory(str("cannot allocate ", bytes, " bytes on CUDA device ", context.number()));
}

}  // namespace supple::vm::cuda
