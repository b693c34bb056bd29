// Strings that are made from others. Each routine first copies what it takes apart, since a new
// string may move the bytes of the earlier ones.

#include <algorithm>
#include <array>
#include <climits>
#include <numeric>
#include <span>
#include <string>
#include <vector>

#include "vm/memory/run_strings.h"
#include "vm/routines/routines.h"

namespace supple::vm {
namespace {

constexpr auto is_space = [](char byte) { return byte == ' ' || (byte >= '\t' && byte <= '\r'); };

std::string_view without_first_spaces(std::string_view text) {
  return {std::ranges::find_if_not(text, is_space), text.end()};
}

/// Calls `visit` with each of at `most` so many pieces. The empty string has none.
template <typename Visit>
void for_each_piece(std::string_view text, std::string_view delimiter, int64_t most, Visit visit) {
  const bool by_spaces = delimiter.empty();
  if (by_spaces) text = without_first_spaces(text);
  while (by_spaces && !text.empty() && is_space(text.back())) text.remove_suffix(1);
  if (text.empty()) return;
  for (; most > 1; --most) {
    const size_t end =
        by_spaces ? std::ranges::find_if(text, is_space) - text.begin() : text.find(delimiter);
    if (end >= text.size()) break;
    visit(text.substr(0, end));
    text = by_spaces ? without_first_spaces(text.substr(end)) : text.substr(end + delimiter.size());
  }
  visit(text);
}

/// Removes the first character of `text`, and gives its UTF-8 as a number, the first byte lowest.
uint32_t take_character(std::string_view& text) {
  const auto continues = [](char byte) { return (byte & 0xC0) == 0x80; };
  uint32_t bytes = 0;
  size_t length = 0;
  const size_t most = std::min(text.size(), sizeof bytes);
  for (; length < most && (length == 0 || continues(text[length])); ++length)
    bytes |= uint32_t{static_cast<uint8_t>(text[length])} << (CHAR_BIT * length);
  text.remove_prefix(length);
  return bytes;
}

}  // namespace

int64_t join_strings(const int64_t* arguments, Context* context) {
  RunStrings& strings = strings_of(context);
  const auto* first = buffer_at<const int64_t>(arguments[0]);
  const auto* second = buffer_at<const int64_t>(arguments[1]);
  std::string both;
  for (int64_t& out : std::span(buffer_at<int64_t>(arguments[2]), arguments[3]))
    out = strings.number_of(
        both.assign(strings.text_of(*first++)).append(strings.text_of(*second++)));
  return context->status;
}

int64_t count_pieces(const int64_t* arguments, Context* context) {
  const RunStrings& strings = strings_of(context);
  const auto* x = buffer_at<const int64_t>(arguments[0]);
  const std::string_view delimiter = strings.text_of(*buffer_at<const int64_t>(arguments[1]));
  for (int64_t& out : std::span(buffer_at<int64_t>(arguments[2]), arguments[3])) {
    int64_t count = 0;
    for_each_piece(strings.text_of(*x++), delimiter, arguments[4],
                   [&](std::string_view) { ++count; });
    out = count;
  }
  return context->status;
}

int64_t split_strings(const int64_t* arguments, Context* context) {
  RunStrings& strings = strings_of(context);
  const std::string delimiter(strings.text_of(*buffer_at<const int64_t>(arguments[1])));
  auto* out = buffer_at<int64_t>(arguments[2]);
  std::string whole;
  for (const int64_t x : std::span(buffer_at<const int64_t>(arguments[0]), arguments[3])) {
    int64_t* const end = out + arguments[5];
    whole = strings.text_of(x);
    for_each_piece(whole, delimiter, arguments[4], [&](std::string_view piece) {
      if (out < end) *out++ = strings.number_of(piece);
    });
    while (out < end) *out++ = 0;
  }
  return context->status;
}

int64_t translate_strings(const int64_t* arguments, Context* context) {
  RunStrings& strings = strings_of(context);
  const auto* x = buffer_at<const int64_t>(arguments[0]);
  const std::span from(buffer_at<const uint32_t>(arguments[1]), arguments[4]);
  const std::span to(from.data() + from.size(), from.size());
  // ASCII needs no search.
  std::array<uint32_t, 0x80> ascii;
  std::iota(ascii.begin(), ascii.end(), 0);
  for (size_t i = 0; i < from.size() && from[i] < ascii.size(); ++i) ascii[from[i]] = to[i];
  const auto translated = [&](uint32_t character) {
    if (character < ascii.size()) return ascii[character];
    const auto found = std::ranges::lower_bound(from, character);
    return found != from.end() && *found == character ? to[found - from.begin()] : character;
  };
  std::string made;
  for (int64_t& out : std::span(buffer_at<int64_t>(arguments[2]), arguments[3])) {
    made.clear();
    for (std::string_view rest = strings.text_of(*x++); !rest.empty();) {
      uint32_t character = translated(take_character(rest));
      do {
        made += static_cast<char>(character);
        character >>= CHAR_BIT;
      } while (character != 0);
    }
    out = strings.number_of(made);
  }
  return context->status;
}

int64_t rank_strings(const int64_t* arguments, Context* context) {
  const RunStrings& strings = strings_of(context);
  const std::span x(buffer_at<const int64_t>(arguments[0]), arguments[2]);
  const auto text_of = [&](int64_t number) { return strings.text_of(number); };
  std::vector<std::string_view> sorted(x.size());
  std::ranges::transform(x, sorted.begin(), text_of);
  std::ranges::sort(sorted);
  std::ranges::transform(x, buffer_at<int64_t>(arguments[1]), [&](int64_t number) {
    return std::ranges::lower_bound(sorted, text_of(number)) - sorted.begin();
  });
  return context->status;
}

}  // namespace supple::vm
