#include "vm/stack.h"

#include <cstdlib>

#include "supple/error.h"

namespace supple::vm {
namespace {

constexpr int64_t kLargestKept = int64_t{32} << 20;

}  // namespace

Stack::~Stack() { std::free(memory_); }

void Stack::clear() {
  while (depth_ > 0) pop();
  if (capacity_ > kLargestKept) {
    std::free(std::exchange(memory_, nullptr));
    capacity_ = 0;
  }
}

void Stack::grow(int64_t bytes) {
  if (bytes > kLargestStack) overflow();
  const int64_t capacity = std::min(2 * bytes, kLargestStack);
  void* moved = std::realloc(memory_, capacity);
  if (moved == nullptr) refuse_allocation(capacity);
  memory_ = static_cast<std::byte*>(moved);
  capacity_ = capacity;
}

void Stack::overflow() const {
  throw Error(str("recursion is too deep at ", depth_, " nested calls: the limits are ",
                  kDeepestRecursion, " calls and ", kLargestStack >> 30, " GiB of frames"));
}

}  // namespace supple::vm
