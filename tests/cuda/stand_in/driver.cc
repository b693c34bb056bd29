// The calls of the driver API that the VM makes, and a few for tests.
//
// Where the real driver leaves a choice, this one takes the worst: a stream does nothing until
// something waits for it, not even read the host's memory, and cuMemFree waits for nothing. Unlike
// a GPU, it goes on working after a kernel has faulted. It knows enough about the capture of a
// graph to tell whether one was spoiled, but makes none. The environment describes the machine:
//
//   SUPPLE_STAND_IN_DEVICES   the compute capability of each device, as "90 86"; by default "90"
//   SUPPLE_STAND_IN_VERSION   the CUDA version of the driver; by default 12000

#include <algorithm>
#include <cstdio>
#include <cstdlib>
#include <deque>
#include <list>
#include <mutex>
#include <optional>
#include <thread>
#include <utility>

#include "warp.h"

namespace stand_in {
namespace {

constexpr uint64_t kPlainSharedBytes = uint64_t{48} * 1024;

/// `CUstreamCaptureMode`.
enum CaptureMode : int { kGlobal, kThreadLocal, kRelaxed };  // NOLINT(performance-enum-size)

struct Capture {
  CaptureMode mode;
  std::thread::id thread = std::this_thread::get_id();
  size_t steps = 0;
  std::string spoiled_by = {};
};

struct Stream {
  void add(std::function<void()> step) { work.push_back(std::move(step)); }
  uint64_t added() const { return done + work.size(); }

  /// Runs the steps up to a count of `added`.
  void run_until(uint64_t count) {
    while (done < count) {
      const std::function<void()> step = std::move(work.front());
      work.pop_front();
      ++done;
      step();
    }
  }

  /// Makes later steps wait for what `other` has been given so far.
  void follow(Stream& other) {
    if (!other.work.empty()) add([&other, count = other.added()] { other.run_until(count); });
  }

  bool is_blocking = true;  ///< Whether it and the default stream wait for each other.
  bool is_destroyed = false;
  std::deque<std::function<void()>> work = {};
  uint64_t done = 0;
  std::optional<Capture> capture = {};
};

/// A place in a stream.
struct Event {
  Stream* stream = nullptr;
  uint64_t count = 0;
  bool is_captured = false;
};

/// A device and its primary context.
struct Context {
  uint64_t most_shared_bytes() const {
    const bool is_small = capability == 86 || capability == 89 || capability >= 120;
    return uint64_t{1024} * (is_small ? 99 : capability < 90 ? 163 : 227);
  }

  int capability;
  int references = 0;
  Memory memory = {};
  std::list<Stream> streams = {{}};  ///< The first is the default stream.
  std::list<Event> events = {};
  std::list<Module> modules = {};
  std::optional<Fault> failure = {};  ///< Of a step that has run, for the next wait to report.
};

struct Driver {
  std::recursive_mutex mutex;
  bool is_initialized = false;
  std::deque<Context> contexts;
  std::map<std::string, int64_t> counts;
  size_t longest_queue = 0;
  std::map<const std::byte*, size_t> pinned;
  int (*compile_probe)() = nullptr;
};

/// It is never destroyed, since VMs may outlive the static objects of this library.
Driver& driver = *new Driver;  // NOLINT(bugprone-throwing-static-initialization)
thread_local std::vector<Context*> current_contexts;
thread_local std::string last_message;
thread_local CaptureMode capture_mode = kGlobal;

const char* setting(const char* name, const char* otherwise) {
  const char* value = std::getenv(name);
  return value ? value : otherwise;
}

int version() { return std::stoi(setting("SUPPLE_STAND_IN_VERSION", "12000")); }

/// The newest PTX that the driver reads: 7.0 came with CUDA 11.0, and so on.
int newest_ptx() { return (version() / 1000 - 4) * 10 + version() % 1000 / 10; }

int guarded(const std::function<void()>& call) {
  const std::scoped_lock lock(driver.mutex);
  try {
    call();
    return kSuccess;
  } catch (const Fault& cause) {
    last_message = cause.what();
    return cause.status;
  }
}

Context& device(int number) {
  if (!driver.is_initialized) fault(kNotInitialized, "cuInit has not been called");
  if (number < 0 || number >= std::ssize(driver.contexts)) fault(kInvalidDevice, "no such device");
  return driver.contexts[number];
}

Context& current() {
  if (current_contexts.empty() || current_contexts.back()->references == 0)
    fault(kInvalidContext, "no context is current");
  return *current_contexts.back();
}

template <typename T>
typename std::list<T>::iterator find_in(std::list<T>& list, const void* handle) {
  const auto found = std::ranges::find(list, handle, [](T& each) -> const void* { return &each; });
  if (found == list.end()) fault(kInvalidHandle, "the handle is not one of the current context");
  return found;
}

/// Spoils the captures in the streams that `conflicts`, and fails if there are any.
void refuse_during_capture(Status status, const char* what,
                           const std::function<bool(const Stream&, const Capture&)>& conflicts) {
  bool is_refused = false;
  for (Stream& stream : current().streams) {
    if (!stream.capture || !conflicts(stream, *stream.capture)) continue;
    stream.capture->spoiled_by = what;
    is_refused = true;
  }
  if (is_refused) fault(status, what, " during a capture");
}

/// For what cuda.h calls a potentially unsafe call. It names only allocation, so here all are that
/// allocate, free, load or wait.
void begin_unsafe(const char* what) {
  refuse_during_capture(kCaptureUnsupported, what, [](const Stream&, const Capture& capture) {
    if (capture_mode == kRelaxed || capture.mode == kRelaxed) return false;
    return capture.thread == std::this_thread::get_id() ||
           (capture_mode == kGlobal && capture.mode == kGlobal);
  });
}

bool is_pinned(const void* data, size_t bytes) {
  const auto* first = static_cast<const std::byte*>(data);
  const auto next = driver.pinned.upper_bound(first);
  return next != driver.pinned.begin() &&
         first + bytes <= std::prev(next)->first + std::prev(next)->second;
}

bool is_default(void* stream) { return reinterpret_cast<uintptr_t>(stream) <= 2; }

/// The stream of a handle, ready for more work. 0, 1 and 2 name default streams.
Stream& stream_of(void* handle) {
  std::list<Stream>& all = current().streams;
  if (is_default(handle)) {
    refuse_during_capture(kCaptureImplicit, "a use of the default stream",
                          [](const Stream& stream, const Capture&) { return stream.is_blocking; });
    for (Stream& other : all) {
      if (other.is_blocking && &other != &all.front()) all.front().follow(other);
    }
    return all.front();
  }
  Stream& stream = *find_in(all, handle);
  if (stream.is_destroyed) fault(kInvalidHandle, "the stream has been destroyed");
  if (stream.is_blocking) stream.follow(all.front());
  return stream;
}

void enqueue(void* handle, std::function<void(Memory&)> step) {
  Stream& stream = stream_of(handle);
  if (stream.capture) {
    ++stream.capture->steps;
    return;
  }
  driver.longest_queue = std::max(driver.longest_queue, stream.work.size() + 1);
  stream.add([&context = current(), step = std::move(step)] {
    try {
      if (!context.failure) step(context.memory);
    } catch (const Fault& cause) {
      context.failure = cause;
    }
  });
}

void finish_wait() {
  ++driver.counts["waits"];
  if (const std::optional<Fault> failure = std::exchange(current().failure, {}))
    throw Fault(*failure);
}

/// `host` is the end in the host's memory, if there is one.
int copy(const std::string& direction, const void* host, size_t bytes, void* stream,
         const std::function<std::pair<void*, const void*>(Memory&)>& ends) {
  return guarded([&] {
    ends(current().memory);
    ++driver.counts["copies " + direction];
    driver.counts["bytes " + direction] += static_cast<int64_t>(bytes);
    if (host && !is_pinned(host, bytes)) ++driver.counts["pageable copies"];
    enqueue(stream, [=](Memory& memory) {
      const auto [to, from] = ends(memory);
      std::memcpy(to, from, bytes);
    });
  });
}

void check_limits(const Launch& launch) {
  const Entry& entry = launch.entry;
  const auto [x, y, z] = launch.grid;
  if (x == 0 || y == 0 || z == 0 || x > INT32_MAX || y > 65535 || z > 65535)
    fault(kInvalidValue, entry.name, ": a grid of (", x, ", ", y, ", ", z, ")");
  const uint64_t threads = uint64_t{launch.block[0]} * launch.block[1] * launch.block[2];
  if (threads == 0 || threads > entry.most_threads || launch.block[2] > 64 ||
      (entry.required_threads != 0 && threads != entry.required_threads)) {
    fault(kInvalidValue, entry.name, ": a block of ", threads, " threads");
  }
  const uint64_t allowed = entry.most_dynamic_bytes != 0 ? entry.most_dynamic_bytes
                                                         : kPlainSharedBytes - entry.shared_bytes;
  if (launch.dynamic_bytes > allowed)
    fault(kInvalidValue, entry.name, ": ", launch.dynamic_bytes, " bytes of dynamic shared memory");
}

void check_module(const Module& module) {
  if (module.version > newest_ptx()) fault(kUnsupportedPtxVersion, "the PTX is too new");
  if (module.target > current().capability) fault(kInvalidPtx, "the PTX is for a newer device");
  for (const auto& [name, entry] : module.entries) {
    if (entry.shared_bytes > kPlainSharedBytes)
      fault(kInvalidPtx, name, " has ", entry.shared_bytes, " bytes of static shared memory");
    if (entry.parameter_bytes.size() > 4096 / 8)
      fault(kInvalidPtx, name, " has too many parameters");
  }
}

}  // namespace

// NOLINTBEGIN(readability-identifier-naming, misc-use-internal-linkage): the driver's own names
#pragma GCC visibility push(default)
extern "C" {

int cuInit(unsigned) {
  return guarded([] {
    std::istringstream list(setting("SUPPLE_STAND_IN_DEVICES", "90"));
    for (int capability = 0; !driver.is_initialized && list >> capability;)
      driver.contexts.push_back({capability});
    if (driver.contexts.empty()) fault(kNoDevice, "no CUDA-capable device is detected");
    driver.is_initialized = true;
  });
}

int cuDriverGetVersion(int* result) {
  return guarded([&] { *result = version(); });
}

/// It tells of the last fault on this thread, which says more than the code.
int cuGetErrorString(int, const char** text) {
  return guarded([&] { *text = last_message.c_str(); });
}

int cuDeviceGetCount(int* count) {
  return guarded([&] {
    device(0);
    *count = static_cast<int>(driver.contexts.size());
  });
}

int cuDeviceGet(int* result, int number) {
  return guarded([&] {
    device(number);
    *result = number;
  });
}

int cuDeviceGetName(char* name, int room, int number) {
  return guarded([&] { std::snprintf(name, room, "Stand-in %d", device(number).capability); });
}

int cuDeviceGetAttribute(int* value, int attribute, int number) {
  return guarded([&] {
    if (attribute != 75 && attribute != 76) fault(kInvalidValue, "an unknown attribute");
    *value = attribute == 75 ? device(number).capability / 10 : device(number).capability % 10;
  });
}

int cuDevicePrimaryCtxRetain(Context** context, int number) {
  return guarded([&] { ++(*context = &device(number))->references; });
}

int cuCtxPushCurrent_v2(Context* context) {
  return guarded([&] { current_contexts.push_back(context); });
}

int cuCtxPopCurrent_v2(Context** context) {
  return guarded([&] {
    Context& popped = current();
    if (context) *context = &popped;
    current_contexts.pop_back();
  });
}

int cuCtxSynchronize() {
  return guarded([] {
    refuse_during_capture(kCaptureUnsupported, "a wait for the context",
                          [](const Stream&, const Capture&) { return true; });
    for (Stream& stream : current().streams) stream.run_until(stream.added());
    finish_wait();
  });
}

int cuStreamCreate(Stream** stream, unsigned flags) {
  return guarded([&] { *stream = &current().streams.emplace_back(Stream{flags == 0}); });
}

int cuStreamDestroy_v2(void* stream) {
  return guarded([&] { stream_of(stream).is_destroyed = true; });
}

int cuStreamSynchronize(void* handle) {
  return guarded([&] {
    Stream& stream = stream_of(handle);
    begin_unsafe("a wait for a stream");
    refuse_during_capture(kCaptureUnsupported, "a wait for the captured stream",
                          [&](const Stream& other, const Capture&) { return &other == &stream; });
    stream.run_until(stream.added());
    finish_wait();
  });
}

int cuThreadExchangeStreamCaptureMode(CaptureMode* mode) {
  return guarded([&] { std::swap(*mode, capture_mode); });
}

int cuStreamBeginCapture_v2(void* stream, CaptureMode mode) {
  return guarded([&] {
    if (is_default(stream)) fault(kCaptureUnsupported, "the default stream cannot be captured");
    stream_of(stream).capture = Capture{mode};
  });
}

/// In place of a graph, it gives the number of its steps.
int cuStreamEndCapture(void* stream, size_t* graph) {
  return guarded([&] {
    const std::optional<Capture> capture = std::exchange(stream_of(stream).capture, {});
    if (!capture) fault(kInvalidValue, "the stream is not being captured");
    if (!capture->spoiled_by.empty())
      fault(kCaptureInvalidated, "the capture was spoiled by ", capture->spoiled_by);
    *graph = capture->steps;
  });
}

int cuStreamIsCapturing(void* handle, int* status) {
  return guarded([&] {
    *status = 0;
    if (!is_default(handle)) {
      if (const auto& capture = stream_of(handle).capture)
        *status = capture->spoiled_by.empty() ? 1 : 2;
      return;
    }
    for (const Stream& stream : current().streams) {
      if (stream.is_blocking && stream.capture)
        fault(kCaptureImplicit, "a blocking stream is being captured");
    }
  });
}

int cuEventCreate(Event** event, unsigned) {
  return guarded([&] { *event = &current().events.emplace_back(); });
}

int cuEventDestroy_v2(Event* event) {
  return guarded([&] { current().events.erase(find_in(current().events, event)); });
}

int cuEventRecord(Event* event, void* handle) {
  return guarded([&] {
    Stream& stream = stream_of(handle);
    *find_in(current().events, event) = {&stream, stream.added(), stream.capture.has_value()};
  });
}

/// Later work stays queued, so this counts as no wait.
int cuEventSynchronize(Event* event) {
  return guarded([&] {
    find_in(current().events, event);
    begin_unsafe("a wait for an event");
    refuse_during_capture(kCapturedEvent, "a wait for a captured event",
                          [&](const Stream& stream, const Capture&) {
                            return event->is_captured && &stream == event->stream;
                          });
    if (event->stream) event->stream->run_until(event->count);
  });
}

int cuModuleLoadDataEx(Module** result, const char* text, unsigned, int*, void**) {
  return guarded([&] {
    begin_unsafe("loading a module");
    if (driver.compile_probe) driver.counts["probe"] += driver.compile_probe();
    std::list<Module> made(1);
    made.back().text = text;
    parse(made.back(), current().memory);
    check_module(made.back());
    *result = &made.back();
    current().modules.splice(current().modules.end(), made);
    ++driver.counts["modules"];
  });
}

int cuModuleUnload(Module* module) {
  return guarded([&] {
    begin_unsafe("unloading a module");
    const auto found = find_in(current().modules, module);
    for (const uint64_t address : module->variables) current().memory.free(address);
    current().modules.erase(found);
  });
}

int cuModuleGetFunction(Entry** entry, Module* module, const char* name) {
  return guarded([&] {
    const auto found = find_in(current().modules, module)->entries.find(name);
    if (found == module->entries.end()) fault(kNotFound, "there is no entry ", name);
    *entry = &found->second;
  });
}

int cuFuncSetAttribute(Entry* entry, int attribute, int value) {
  return guarded([&] {
    if (attribute != 8) fault(kInvalidValue, "an unknown attribute");
    if (value < 0 || entry->shared_bytes + value > current().most_shared_bytes())
      fault(kInvalidValue, "the device has less shared memory than ", entry->name, " needs");
    entry->most_dynamic_bytes = value;
  });
}

int cuLaunchKernel(Entry* entry, unsigned gx, unsigned gy, unsigned gz, unsigned bx, unsigned by,
                   unsigned bz, unsigned shared_bytes, void* stream, void** parameters, void**) {
  return guarded([&] {
    Launch launch{*entry, current().memory, {gx, gy, gz}, {bx, by, bz}, shared_bytes, {}};
    check_limits(launch);
    driver.counts["blocks of " + entry->name] += int64_t{gx} * gy * gz;
    for (const size_t bytes : entry->parameter_bytes)
      std::memcpy(&launch.parameters.emplace_back(), *parameters++, bytes);
    ++driver.counts["launches"];
    ++driver.counts["of " + entry->name];
    enqueue(stream, [launch](Memory& memory) {
      run(launch);
      driver.counts["bytes stored by " + launch.entry.name] += memory.stored;
      driver.counts["bytes stored"] += std::exchange(memory.stored, 0);
    });
  });
}

int cuMemAlloc_v2(uint64_t* address, size_t bytes) {
  return guarded([&] {
    begin_unsafe("an allocation");
    *address = current().memory.allocate(bytes);
    ++driver.counts["allocations"];
  });
}

int cuMemFree_v2(uint64_t address) {
  return guarded([&] {
    begin_unsafe("freeing memory");
    current().memory.free(address);
  });
}

int cuMemAllocHost_v2(void** data, size_t bytes) {
  return guarded([&] {
    begin_unsafe("an allocation of pinned memory");
    *data = std::memset(operator new(bytes), static_cast<int>(kPoison), bytes);
    driver.pinned[static_cast<std::byte*>(*data)] = bytes;
    ++driver.counts["allocations"];
    driver.counts["pinned bytes"] += static_cast<int64_t>(bytes);
  });
}

int cuMemFreeHost(void* data) {
  return guarded([&] {
    begin_unsafe("freeing pinned memory");
    if (driver.pinned.erase(static_cast<std::byte*>(data)) == 0)
      fault(kInvalidValue, "no pinned memory starts at this address");
    operator delete(data);
  });
}

int cuPointerGetAttributes(unsigned count, const int* attributes, void** answers, void* pointer) {
  return guarded([&] {
    if (count != 1 || *attributes != 2) fault(kInvalidValue, "an unknown attribute");
    *static_cast<unsigned*>(*answers) = is_pinned(pointer, 1) ? 1 : 0;
  });
}

int cuMemcpyHtoDAsync_v2(uint64_t to, const void* from, size_t bytes, void* stream) {
  return copy("in", from, bytes, stream,
              [=](Memory& all) { return std::pair(all.at(to, bytes), from); });
}

int cuMemcpyDtoHAsync_v2(void* to, uint64_t from, size_t bytes, void* stream) {
  return copy("out", to, bytes, stream,
              [=](Memory& all) { return std::pair(to, all.at(from, bytes)); });
}

int cuMemcpyDtoDAsync_v2(uint64_t to, uint64_t from, size_t bytes, void* stream) {
  return copy("within", nullptr, bytes, stream,
              [=](Memory& all) { return std::pair(all.at(to, bytes), all.at(from, bytes)); });
}

int cuMemsetD8Async(uint64_t to, unsigned char value, size_t bytes, void* stream) {
  return guarded([&] {
    enqueue(stream, [=](Memory& memory) { std::memset(memory.at(to, bytes), value, bytes); });
  });
}

/// How often something has happened: "waits", "launches", "allocations", "modules", or "copies" or
/// "bytes" and then "in", "out" or "within". "of NAME" counts the launches of one entry, "bytes
/// stored" and "bytes stored by NAME" what kernels have written, "pinned bytes" those allocated,
/// and "pageable copies" those whose end on the host is not pinned.
int64_t stand_in_count(const char* name) {
  const std::scoped_lock lock(driver.mutex);
  return name == std::string_view("matrix products") ? matrix_products.load() : driver.counts[name];
}

/// Has each compilation of PTX add what `probe` gives to the count "probe". It may be null.
void stand_in_probe_compiling(int (*probe)()) { driver.compile_probe = probe; }

/// The most steps that a stream has held since the last call.
size_t stand_in_longest_queue() { return std::exchange(driver.longest_queue, 0); }

uint64_t stand_in_used_bytes(int number) { return driver.contexts.at(number).memory.used; }

void stand_in_set_capacity(int number, uint64_t bytes) {
  driver.contexts.at(number).memory.capacity = bytes;
}

}  // extern "C"
#pragma GCC visibility pop
// NOLINTEND(readability-identifier-naming, misc-use-internal-linkage)

}  // namespace stand_in
