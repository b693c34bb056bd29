#pragma once

#include <algorithm>
#include <cstdint>

#include "format/abi.h"
#include "format/bytecode.h"

/// The `Routine`s. They follow the convention of generated kernels, and allocate only scratch and
/// strings. Outside a parallel loop they may throw `Error`.
namespace supple::vm {

Kernel routine_kernel(Routine routine);

class RunStrings;
RunStrings& strings_of(Context* context);

int64_t top_k(const int64_t* arguments, Context* context);
int64_t non_zero(const int64_t* arguments, Context* context);
int64_t non_max_suppression(const int64_t* arguments, Context* context);
int64_t sort_rows(const int64_t* arguments, Context* context);
int64_t fourier(const int64_t* arguments, Context* context);
int64_t spectrum(const int64_t* arguments, Context* context);
int64_t determinant(const int64_t* arguments, Context* context);
int64_t inverse(const int64_t* arguments, Context* context);
int64_t random_key(const int64_t* arguments, Context* context);
int64_t join_strings(const int64_t* arguments, Context* context);
int64_t print_numbers(const int64_t* arguments, Context* context);
int64_t parse_numbers(const int64_t* arguments, Context* context);
int64_t count_pieces(const int64_t* arguments, Context* context);
int64_t split_strings(const int64_t* arguments, Context* context);
int64_t translate_strings(const int64_t* arguments, Context* context);
int64_t rank_strings(const int64_t* arguments, Context* context);

/// The buffer whose address is `argument`.
template <typename T>
T* buffer_at(int64_t argument) {
  return reinterpret_cast<T*>(argument);  // NOLINT(performance-no-int-to-ptr): it is the ABI.
}

/// Calls `body(item, scratch)` for 0 <= item < count. Items that each read about `cost` elements
/// are grouped, so that a task is worth sending to another thread.
template <typename Body>
void for_each_item(Context* context, int64_t count, int64_t cost, int64_t scratch_bytes,
                   Body body) {
  const int64_t group = std::max<int64_t>(1, 8192 / std::max<int64_t>(1, cost));
  auto run_group = [&](int64_t index, void* scratch) {
    const int64_t end = std::min(count, (index + 1) * group);
    for (int64_t item = index * group; item < end; ++item) body(item, scratch);
  };
  const Context::Task task = [](void* closure, int64_t index, void* scratch) {
    (*static_cast<decltype(run_group)*>(closure))(index, scratch);
  };
  context->parallel_for(context, task, &run_group, (count + group - 1) / group, scratch_bytes);
}

}  // namespace supple::vm
