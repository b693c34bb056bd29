#include "vm/cuda/staging.h"

#include <algorithm>
#include <cstring>

#include "vm/memory/system_memory.h"

namespace supple::vm::cuda {

bool is_pinned(const std::byte* data) {
  int attribute = kMemoryType;
  unsigned type = 0;
  void* answer = &type;
  return driver().describe_memory.attempt(1, &attribute, &answer, address_of(data)) == 0 &&
         type == kPinnedMemory;
}

Staging::Staging(const Context& context, CUstream_st* stream)
    : stream_(stream), memory_(context.allocate_pinned(kParts * kPartBytes)) {
  for (Part& part : parts_) part.end = context.make_event();
}

void Staging::copy_in(std::byte* to, const std::byte* from, int64_t bytes) {
  for (int64_t done = 0; done < bytes; done += kPartBytes) {
    const int64_t size = std::min(bytes - done, kPartBytes);
    const void* staged = std::memcpy(take(size), from + done, size);
    driver().copy_in(address_of(to + done), staged, size, stream_);
  }
}

void Staging::copy_out(const std::shared_ptr<std::byte>& to, const std::byte* from, int64_t bytes) {
  for (int64_t done = 0; done < bytes; done += kPartBytes) {
    const int64_t size = std::min(bytes - done, kPartBytes);
    std::byte* staged = take(size);
    driver().copy_out(staged, address_of(from + done), size, stream_);
    current().deliveries.push_back({{to, to.get() + done}, staged, size});
  }
}

std::byte* Staging::take(int64_t bytes) {
  if (used_ + bytes > kPartBytes) {
    driver().record_event(current().end.get(), stream_);
    if (++turn_ >= kParts) driver().wait_for_event(current().end.get());
    current().deliver();
    used_ = 0;
  }
  std::byte* place = memory_.get() + turn_ % kParts * kPartBytes + used_;
  used_ += round_up(bytes, kAlignment);
  return place;
}

void Staging::stream_is_idle() {
  for (Part& part : parts_) part.deliver();
  turn_ = used_ = 0;
}

void Staging::drop_deliveries() {
  for (Part& part : parts_) part.deliveries.clear();
}

void Staging::Part::deliver() {
  for (const auto& [to, from, bytes] : deliveries) std::memcpy(to.get(), from, bytes);
  deliveries.clear();
}

}  // namespace supple::vm::cuda
