#include "vm/interpreter/stack.h"

#include "supple/error.h"

namespace supple::vm {
namespace {

constexpr int64_t kLargestKept = int64_t{32} << 20;

}  // namespace

void Stack::clear() {
  while (depth_ > 0) pop();
  if (capacity_ > kLargestKept) trim();
}

void Stack::trim() {
  if (memory_ != nullptr) heap_.memory().discard({memory_, capacity_});
  memory_ = nullptr;
  capacity_ = 0;
}

void Stack::grow(int64_t bytes) {
  if (bytes > kLargestStack) overflow();
  const MemoryBlock larger = heap_.memory().allocate_lasting(std::min(2 * bytes, kLargestStack));
  std::copy_n(memory_, capacity_, larger.data);
  trim();
  memory_ = larger.data;
  capacity_ = larger.capacity;
}

void Stack::overflow() const {
  throw Error(str("recursion is too deep at ", depth_, " nested calls: the limits are ",
                  kDeepestRecursion, " calls and ", kLargestStack >> 30, " GiB of frames"));
}

}  // namespace supple::vm
