#include "ir/text/spelling.h"

#include <algorithm>

namespace supple::ir::text {

shape::Range element_range(DType type) {
  if (type == DType::Bool) return {0, 1};
  const int bits = info(type).bits;
  if (bits == 64) return kFullRange;
  return {is_signed(type) ? -(int64_t{1} << bits) : 0, int64_t{1} << bits};
}

bool is_digit(char c) { return c >= '0' && c <= '9'; }

bool is_word_character(char c) {
  return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || is_digit(c) || c == '_';
}

bool is_word(std::string_view text) {
  return !text.empty() && !is_digit(text[0]) && std::ranges::all_of(text, is_word_character);
}

bool is_reserved(std::string_view word) {
  constexpr auto kReserved = std::to_array<std::string_view>(
      {"and", "or", "in", "rank", "min", "max", "broadcast", "select", "from", "else"});
  return std::ranges::find(kReserved, word) != kReserved.end();
}

std::string quote(std::string_view text) {
  constexpr std::string_view kHexDigits = "0123456789abcdef";
  std::string literal = "\"";
  for (const char c : text) {
    const auto byte = static_cast<unsigned char>(c);
    if (c == '"' || c == '\\') {
      literal += {'\\', c};
    } else if (c == '\n') {
      literal += "\\n";
    } else if (byte < 0x20 || byte == 0x7f) {
      literal += {'\\', 'x', kHexDigits[byte / 16], kHexDigits[byte % 16]};
    } else {
      literal += c;
    }
  }
  return literal + '"';
}

std::string word_or_quoted(std::string_view name) {
  return is_word(name) ? std::string(name) : quote(name);
}

}  // namespace supple::ir::text
