#include "plugin/provider/threads.h"

#include <algorithm>
#include <chrono>
#include <condition_variable>
#include <set>
#include <thread>

namespace supple::plugin {
namespace {

/// Far longer than a sleeping thread takes to wake.
constexpr auto kPatience = std::chrono::milliseconds(25);
constexpr unsigned kMostThreads = 1024;

thread_local const Ort::KernelContext* current = nullptr;

/// ONNX Runtime does not tell a plugin the size of its pool. So each thread that takes a task is
/// held until no further one has come for a while.
int count_arrivals() {
  const size_t most = std::clamp(std::thread::hardware_concurrency(), 1U, kMostThreads);
  std::mutex mutex;
  std::condition_variable arrived;
  std::set<std::thread::id> threads;
  bool is_over = false;
  SessionThreads::parallel_for(static_cast<int>(most), [&](int) {
    std::unique_lock lock(mutex);
    threads.insert(std::this_thread::get_id());
    arrived.notify_all();
    while (!is_over && threads.size() < most) {
      const size_t seen = threads.size();
      if (!arrived.wait_for(lock, kPatience, [&] { return is_over || threads.size() > seen; }))
        break;
    }
    is_over = true;
    arrived.notify_all();
  });
  return static_cast<int>(threads.size());
}

}  // namespace

SessionThreads::Use::Use(const Ort::KernelContext& context) { current = &context; }
SessionThreads::Use::~Use() { current = nullptr; }

void SessionThreads::parallel_for(int count, const std::function<void(int)>& task) {
  using Task = std::function<void(int)>;
  const auto call = [](void* given, size_t index) {
    (*static_cast<const Task*>(given))(static_cast<int>(index));
  };
  current->ParallelFor(call, count, 0, const_cast<Task*>(&task));
}

int SessionThreads::count() {
  std::call_once(counted_, [&] { count_ = count_arrivals(); });
  return count_;
}

}  // namespace supple::plugin
