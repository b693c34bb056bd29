#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <set>
#include <string>

#include "vm/cuda/driver.h"

namespace supple::vm::cuda {

/// A device and its primary context, which PyTorch and the CUDA runtime use too. It stays until the
/// process ends, and any thread may use it. Nothing ever waits for the whole context: that would
/// spoil any CUDA graph that the host is capturing.
class Context {
 public:
  /// Throws `Error` if there is no such device.
  static const Context& of(int number);

  int number() const { return number_; }
  int capability() const { return capability_; }  ///< 90 for sm_90.
  const std::string& name() const { return name_; }

  /// Owns something of the driver's, and calls `release` for it with this context current. A
  /// release that cannot be done, in a forked child or after the driver has shut down, is left out.
  template <typename T, typename Release>
  std::shared_ptr<T> own(T* handle, Release release) const {
    return {handle, [this, release](T* owned) { clean_up([&] { release(owned); }); }};
  }
  void clean_up(const std::function<void()>& release) const noexcept;

  /// Calls `wait_for_known_streams` first.
  void free_when_idle(std::byte* data) const noexcept;
  /// Makes a stream of the host's a known one, for as long as the result lives.
  std::shared_ptr<CUstream_st> borrow_stream(CUstream_st* stream) const;

  // The functions below need it to be current.

  /// Device memory, for `free_when_idle`; null for 0 bytes.
  std::byte* allocate(int64_t bytes) const;
  /// The same with an owner, for memory that is no longer in use when that dies.
  std::shared_ptr<std::byte> allocate_owned(int64_t bytes) const;
  /// Memory of the host that the device can copy while the host goes on.
  std::shared_ptr<std::byte> allocate_pinned(int64_t bytes) const;
  std::shared_ptr<CUstream_st> make_stream(unsigned flags) const;
  std::shared_ptr<CUevent_st> make_event() const;
  /// Waits for what the borrowed streams, the default one and the blocking ones have been given,
  /// except for those that are out of reach while a graph is captured.
  void wait_for_known_streams() const;

 private:
  friend class Current;

  explicit Context(int number);

  int number_;
  int capability_ = 0;
  std::string name_;
  CUctx_st* handle_ = nullptr;
  mutable std::mutex mutex_;
  mutable std::multiset<CUstream_st*> borrowed_;
};

/// Makes a context this thread's until the end of a scope. Meanwhile the thread may allocate, free
/// and wait without spoiling a graph that is being captured. Throws `Error` in a forked child.
class Current {
 public:
  explicit Current(const Context& context);
  Current(const Current&) = delete;
  Current& operator=(const Current&) = delete;
  ~Current();

 private:
  int capture_mode_ = kRelaxedCapture;
};

[[noreturn]] void refuse_allocation(const Context& context, int64_t bytes);

}  // namespace supple::vm::cuda
