#include <algorithm>
#include <span>
#include <utility>

#include <array>
#include <numeric>
#include "supple/dtype.h"
#include "vm/failure.h"
#include "vm/routines/ordering.h"
#include "vm/routines/routines.h"

namespace supple::vm {
namespace {

constexpr auto kRankedBytes = static_cast<int64_t>(sizeof(Ranked));
constexpr int64_t kFewBest = 16;

/// Calls `body` with a value of the C++ type for element type `number`.
template <typename Body>
void with_type(int64_t number, Body body) {
  switch (dtype_numbered(number).value_or(DType::F16)) {
    case DType::F32:
      return body(float{});
    case DType::F64:
      return body(double{});
    case DType::I8:
      return body(int8_t{});
    case DType::I16:
      return body(int16_t{});
    case DType::I32:
      return body(int32_t{});
    case DType::I64:
      return body(int64_t{});
    case DType::Bool:
    case DType::U8:
      return body(uint8_t{});
    case DType::U16:
      return body(uint16_t{});
    case DType::U32:
      return body(uint32_t{});
    case DType::U64:
      return body(uint64_t{});
    default:
      fail_internally("a routine cannot sort this element type");
  }
}

/// The first position from `start` whose element beats `bar`, or `n`.
template <bool kLargest, typename T>
int64_t next_better(const T* x, int64_t start, int64_t n, T bar) {
  while (start < n && !(kLargest ? is_greater(x[start], bar) : is_greater(bar, x[start]))) ++start;
  return start;
}

/// Keeps the best `k` so far in order, which is quickest for a few.
template <bool kLargest, typename T>
void select_few(const T* x, int64_t n, int64_t k, int64_t* out) {
  for (int64_t next = 0; next < n;
       next = next + 1 < k ? next + 1 : next_better<kLargest>(x, next + 1, n, x[out[k - 1]])) {
    int64_t rank = std::min(next, k - 1);
    for (; rank > 0 && (kLargest ? is_greater(x[next], x[out[rank - 1]])
                                 : is_greater(x[out[rank - 1]], x[next]));
         --rank)
      out[rank] = out[rank - 1];
    out[rank] = next;
  }
}

/// Sorts entries whose positions rise. Many are sorted a byte at a time, through as many in
/// `spare`.
void sort_ranked(std::span<Ranked> entries, Ranked* spare) {
  constexpr size_t kFew = 256;
  if (entries.size() <= kFew) return std::sort(entries.begin(), entries.end());
  uint64_t varying = 0;
  for (const Ranked& entry : entries) varying |= entry.key ^ entries[0].key;
  std::span from = entries;
  std::span to(spare, entries.size());
  for (int shift = 0; shift < 64; shift += 8) {
    if ((varying >> shift & UINT8_MAX) == 0) continue;
    std::array<size_t, UINT8_MAX + 1> starts{};
    for (const Ranked& entry : from) ++starts[entry.key >> shift & UINT8_MAX];
    std::exclusive_scan(starts.begin(), starts.end(), starts.begin(), size_t{0});
    for (const Ranked& entry : from) to[starts[entry.key >> shift & UINT8_MAX]++] = entry;
    std::swap(from, to);
  }
  if (from.data() == spare) std::ranges::copy(from, entries.begin());
}

/// Collects candidates until there are `room`, then keeps the best `k`. The worst of those is a bar
/// that few later elements pass, so most cost one comparison.
template <bool kLargest, typename T>
void select_many(const T* x, int64_t n, int64_t k, Ranked* candidates, int64_t room, int64_t* out) {
  int64_t count = 0;
  int64_t bar = -1;
  for (int64_t next = 0; next < n;) {
    if (count == room) {
      std::nth_element(candidates, candidates + k - 1, candidates + count);
      count = k;
      bar = candidates[k - 1].position;
    }
    candidates[count++] = {kLargest ? ~sort_key(x[next]) : sort_key(x[next]), next};
    next = bar < 0 ? next + 1 : next_better<kLargest>(x, next + 1, n, x[bar]);
  }
  std::nth_element(candidates, candidates + k, candidates + count);
  std::sort(candidates, candidates + k);
  for (int64_t rank = 0; rank < k; ++rank) out[rank] = candidates[rank].position;
}

template <bool kLargest, typename T>
void select_rows(Context* context, const T* x, int64_t* out, int64_t rows, int64_t n, int64_t k) {
  const int64_t room = std::min(n, 2 * k + 8);
  for_each_item(context, rows, n, room * kRankedBytes, [&](int64_t row, void* scratch) {
    if (k <= kFewBest) {
      select_few<kLargest>(x + row * n, n, k, out + row * k);
    } else {
      select_many<kLargest>(x + row * n, n, k, static_cast<Ranked*>(scratch), room, out + row * k);
    }
  });
}

/// Sorts by one column, and then each run of ties by the next. `out` marks where the runs start.
template <typename T>
void order_rows(const T* x, int64_t rows, int64_t width, Ranked* order, int64_t* out) {
  for (int64_t row = 0; row < rows; ++row) order[row] = {0, row};
  int64_t* starts_run = out;
  std::fill_n(starts_run, rows, 0);
  bool has_ties = true;
  for (int64_t column = 0; column < width && std::exchange(has_ties, false); ++column) {
    for (int64_t first = 0, last = 1; first < rows; first = last++) {
      while (last < rows && starts_run[last] == 0) ++last;
      if (last - first == 1) continue;
      has_ties = true;
      for (Ranked& entry : std::span(order + first, order + last)) {
        entry.key = sort_key(x[entry.position * width + column]);
      }
      sort_ranked({order + first, order + last}, order + rows);
      for (int64_t row = first + 1; row < last; ++row) {
        starts_run[row] = order[row].key != order[row - 1].key ? 1 : 0;
      }
    }
  }
  for (int64_t row = 0; row < rows; ++row) out[row] = order[row].position;
}

}  // namespace

int64_t top_k(const int64_t* arguments, Context* context) {
  auto* out = buffer_at<int64_t>(arguments[1]);
  const int64_t rows = arguments[2];
  const int64_t n = arguments[3];
  const int64_t k = arguments[4];
  if (k < 0 || k > n) fail_internally("top_k is asked for more elements than there are");
  if (k == 0) return context->status;
  with_type(arguments[5], [&]<typename T>(T) {
    const auto select = arguments[6] != 0 ? select_rows<true, T> : select_rows<false, T>;
    select(context, buffer_at<const T>(arguments[0]), out, rows, n, k);
  });
  return context->status;
}

int64_t sort_rows(const int64_t* arguments, Context* context) {
  const int64_t rows = arguments[2];
  with_type(arguments[4], [&]<typename T>(T) {
    for_each_item(context, 1, rows, 2 * rows * kRankedBytes, [&](int64_t, void* scratch) {
      order_rows(buffer_at<const T>(arguments[0]), rows, arguments[3],
                 static_cast<Ranked*>(scratch), buffer_at<int64_t>(arguments[1]));
    });
  });
  return context->status;
}

}  // namespace supple::vm
