// Numbers as strings, and back. Both are as in ONNX Runtime, and neither depends on the locale.

#include <array>
#include <bit>
#include <cerrno>
#include <charconv>
#include <clocale>
#include <cmath>
#include <cstdlib>
#include <span>
#include <string>

#include "supple/dtype.h"
#include "supple/error.h"
#include "vm/memory/run_strings.h"
#include "vm/routines/routines.h"

namespace supple::vm {
namespace {

constexpr int kDigits = 8, kDecimals = 6;
/// The largest float64 has 309 digits before its point.
constexpr size_t kLongestNumber = 320;
/// An error quotes at most so many bytes of a string.
constexpr size_t kLongestQuote = 40;

std::string_view print(int64_t bits, DType type, bool is_fixed, std::span<char> room) {
  char* const first = room.data();
  char* const end = first + room.size();
  if (type == DType::I64) return {first, std::to_chars(first, end, bits).ptr};
  if (type == DType::U64)
    return {first, std::to_chars(first, end, std::bit_cast<uint64_t>(bits)).ptr};
  const auto value = std::bit_cast<double>(bits);
  if (is_fixed)
    return {first, std::to_chars(first, end, value, std::chars_format::fixed, kDecimals).ptr};
  if (std::isnan(value)) return "NaN";
  if (std::isinf(value)) return value > 0 ? "INF" : "-INF";
  return {first, std::to_chars(first, end, value, std::chars_format::general, kDigits).ptr};
}

/// The bits of the number that `text` starts with.
int64_t parse(const std::string& text, DType type) {
  static auto* const plain = newlocale(LC_ALL_MASK, "C", nullptr);
  char* end = nullptr;
  errno = 0;
  const int64_t bits =
      type == DType::F64   ? std::bit_cast<int64_t>(strtod_l(text.c_str(), &end, plain))
      : type == DType::U64 ? static_cast<int64_t>(strtoull_l(text.c_str(), &end, 10, plain))
                           : strtoll_l(text.c_str(), &end, 10, plain);
  const bool overflows = errno == ERANGE && type != DType::F64;
  if (end != text.c_str() && !overflows) return bits;
  throw Error(str("the string '", text.substr(0, kLongestQuote).c_str(),
                  text.size() > kLongestQuote ? "...'" : "'",
                  overflows ? " is a number of more than 64 bits" : " is not a number"));
}

}  // namespace

int64_t print_numbers(const int64_t* arguments, Context* context) {
  const auto* x = buffer_at<const int64_t>(arguments[0]);
  std::array<char, kLongestNumber> room{};
  for (int64_t& out : std::span(buffer_at<int64_t>(arguments[1]), arguments[2]))
    out = strings_of(context).number_of(
        print(*x++, static_cast<DType>(arguments[3]), arguments[4] != 0, room));
  return context->status;
}

int64_t parse_numbers(const int64_t* arguments, Context* context) {
  const auto* x = buffer_at<const int64_t>(arguments[0]);
  std::string text;
  for (int64_t& out : std::span(buffer_at<int64_t>(arguments[1]), arguments[2]))
    out = parse(text.assign(strings_of(context).text_of(*x++)), static_cast<DType>(arguments[3]));
  return context->status;
}

}  // namespace supple::vm
