#pragma once

#include <functional>
#include <memory>

#include "vm/cuda/fence.h"

/// Device memory that a caller holds, and may drop while streams still use it.
namespace supple::vm::cuda {

/// Gives away `data`, from `Context::allocate`. Any thread may drop the result, at any time. The
/// memory is then offered to `take_back`, with the work that it was kept for. It is freed if there
/// is no taker, or if some of that work could not be marked.
std::shared_ptr<std::byte> lend(const Context& context, std::byte* data,
                                std::function<bool(const Fence&)> take_back = {});

/// As `Tensor::keep_for_stream`. It does nothing unless `memory` is part of a loan.
void keep_for_stream(const std::shared_ptr<std::byte>& memory, CUstream_st* stream);

}  // namespace supple::vm::cuda
