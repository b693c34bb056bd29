#include <algorithm>
#include <cstring>

#include "vm/routines/routines.h"

namespace supple::vm {

int64_t non_zero(const int64_t* arguments, Context* context) {
  const auto* x = buffer_at<const uint8_t>(arguments[0]);
  auto* out = buffer_at<int64_t>(arguments[1]);
  const int64_t n = arguments[3];
  int64_t count = 0;
  for (int64_t start = 0; start < n; start += 8) {
    // Masks are mostly false, so eight elements are tested at once.
    uint64_t eight = 1;
    if (start + 8 <= n) std::memcpy(&eight, x + start, sizeof eight);
    if (eight == 0) continue;
    // Writing every position avoids a branch. It stays in bounds, since count <= position.
    for (int64_t position = start; position < std::min(start + 8, n); ++position) {
      out[count] = position;
      count += x[position] != 0 ? 1 : 0;
    }
  }
  *buffer_at<int64_t>(arguments[2]) = count;
  return context->status;
}

}  // namespace supple::vm
