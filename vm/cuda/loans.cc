#include "vm/cuda/loans.h"

#include <mutex>
#include <utility>

namespace supple::vm::cuda {
namespace {

/// The deleter of lent memory.
struct Loan {
  struct Users {
    std::mutex mutex;
    Fence fence;
    bool is_complete = true;
  };

  void operator()(std::byte* data) const {
    if (users->is_complete && take_back && take_back(users->fence)) return;
    context.clean_up([&] { users->fence.wait(); });
    context.free_when_idle(data);
  }

  const Context& context;
  std::function<bool(const Fence&)> take_back;
  std::unique_ptr<Users> users;
};

}  // namespace

std::shared_ptr<std::byte> lend(const Context& context, std::byte* data,
                                std::function<bool(const Fence&)> take_back) {
  if (data == nullptr) return {};
  return {data, Loan{context, std::move(take_back), std::make_unique<Loan::Users>()}};
}

void keep_for_stream(const std::shared_ptr<std::byte>& memory, CUstream_st* stream) {
  const Loan* loan = std::get_deleter<Loan>(memory);
  if (loan == nullptr) return;
  const Current current(loan->context);
  auto& [mutex, fence, is_complete] = *loan->users;
  const std::scoped_lock lock(mutex);
  // It stays false if the driver throws.
  const bool was_complete = std::exchange(is_complete, false);
  is_complete = fence.add(loan->context, stream) && was_complete;
}

}  // namespace supple::vm::cuda
