#include "vm/cuda/fence.h"

#include <utility>

namespace supple::vm::cuda {

bool is_captured(CUstream_st* stream) {
  int capture = kNotCapturing;
  const int status = driver().capture_status.attempt(stream, &capture);
  if (status != 0 && status != kImplicitCapture) fail_call(driver().capture_status.name, status);
  return status != 0 || capture != kNotCapturing;
}

bool Fence::add(const Context& context, CUstream_st* stream) {
  std::shared_ptr<CUevent_st> event = context.make_event();
  if (is_captured(stream)) return false;
  driver().record_event(event.get(), stream);
  // Another thread may just have begun a capture, which a wait for its event would spoil.
  if (is_captured(stream)) return false;
  events_[stream] = std::move(event);
  return true;
}

void Fence::wait() const {
  for (const auto& [stream, event] : events_) driver().wait_for_event(event.get());
}

}  // namespace supple::vm::cuda
