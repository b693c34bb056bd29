#include "vm/host/request_slots.h"

#include <tuple>

#include "vm/threads/fork.h"
#include "vm/threads/futex.h"

namespace supple::vm {
namespace {

constexpr uint32_t kWaiters = 1;
/// How often a waiting run checks whether it must stop.
constexpr timespec kNap = {.tv_nsec = 2'000'000};

RequestSlot& take_one(std::span<RequestSlot> slots, StopCheck& stop) {
  if (slots.size() == 1) {
    slots[0].lock(stop);
    return slots[0];
  }
  thread_local size_t last = 0;
  if (slots[last % slots.size()].try_lock()) return slots[last % slots.size()];
  // Searching from the start keeps the slots in use, and so the memory, to the fewest.
  for (size_t number = 0; number < slots.size(); ++number) {
    if (slots[number].try_lock()) return slots[last = number];
  }
  RequestSlot& slot =
      slots[std::hash<std::thread::id>()(std::this_thread::get_id()) % slots.size()];
  slot.lock(stop);
  return slot;
}

}  // namespace

bool RequestSlot::try_lock(uint32_t flags) {
  const auto held = static_cast<uint32_t>(2 * (fork_generation() + 1));
  uint32_t seen = word_.load(std::memory_order_relaxed);
  if ((seen & ~kWaiters) == held) return false;
  if (!word_.compare_exchange_strong(seen, held | flags, std::memory_order_acquire)) return false;
  // The holder stayed behind in the parent, and left the machine in a state that nothing can undo.
  if (seen != 0) std::ignore = machine.release();
  holder_.store(std::this_thread::get_id(), std::memory_order_relaxed);
  return true;
}

void RequestSlot::lock(StopCheck& stop) {
  // One who has waited cannot know whether others still do.
  for (uint32_t flags = 0; !try_lock(flags); flags = kWaiters) {
    if (holder_.load(std::memory_order_relaxed) == std::this_thread::get_id()) {
      throw Error("the VM was called from within one of its own runs");
    }
    stop.check_now();
    uint32_t seen = word_.load(std::memory_order_relaxed);
    if (seen != 0 && word_.compare_exchange_strong(seen, seen | kWaiters)) {
      sleep_on(word_, seen | kWaiters, &kNap);
    }
  }
}

void RequestSlot::unlock() {
  holder_.store({}, std::memory_order_relaxed);
  if ((word_.exchange(0, std::memory_order_release) & kWaiters) != 0) wake(word_, 1);
}

RequestSlotGuard::RequestSlotGuard(std::span<RequestSlot> slots, StopCheck& stop)
    : slot_(&take_one(slots, stop)) {}

}  // namespace supple::vm
