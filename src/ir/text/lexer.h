#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "supple/error.h"

namespace supple::ir::text {

struct Token {
  enum class Kind : uint8_t { Word, Number, String, Value, Function, Punctuation, End };

  Kind kind = Kind::End;
  /// As written, but a string, or the name after `%` or `@`, is without quotes and escapes.
  std::string text;
  int line = 1;
  int column = 1;
  bool starts_line = false;
  bool is_numbered = false;  ///< Of a value: `%3`, which is not the same as `%"3"`.
  size_t closer = 0;         ///< Of an opening bracket: the position of its closing one.

  /// As an error message names it.
  std::string describe() const;
};

/// An error that already says where it is.
class LocatedError : public Error {
 public:
  LocatedError(const Token& token, std::string_view problem)
      : Error(str("line ", token.line, ", column ", token.column, ": ", problem)) {}
};

template <typename... Parts>
[[noreturn]] void fail_at(const Token& token, const Parts&... parts) {
  throw LocatedError(token, str(parts...));
}

/// Runs `action`. An error that does not say where it is gets the place of `token`.
template <typename Action>
auto located_at(const Token& token, const Action& action, std::string_view prefix = "") {
  try {
    return action();
  } catch (const LocatedError&) {
    throw;
  } catch (const Error& error) {
    fail_at(token, prefix, error.what());
  }
}

/// The tokens of `source`, the last being `End`. Their brackets are balanced.
std::vector<Token> tokenize(std::string_view source);

}  // namespace supple::ir::text
