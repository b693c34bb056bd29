#include "ir/text/lexer.h"

#include <algorithm>
#include <charconv>

#include "ir/text/spelling.h"

namespace supple::ir::text {
namespace {

using Kind = Token::Kind;

constexpr std::string_view kByteOrderMark = "\xef\xbb\xbf";
constexpr std::string_view kOpeners = "([{", kClosers = ")]}";
constexpr auto kLongPunctuation =
    std::to_array<std::string_view>({"...", "->", "=>", "==", "!=", "<=", ">=", "//"});
constexpr std::string_view kShortPunctuation = "()[]{}<>,:=+-*%?|.";

bool continues_character(char byte) { return (byte & 0xc0) == 0x80; }

class Lexer {
 public:
  explicit Lexer(std::string_view source) : rest_(source) {
    if (rest_.starts_with(kByteOrderMark)) rest_.remove_prefix(kByteOrderMark.size());
    if (rest_.starts_with("\xff\xfe") || rest_.starts_with("\xfe\xff")) {
      fail_at(token_, "this text is in UTF-16; save it as UTF-8");
    }
  }

  std::vector<Token> run() && {
    do {
      const bool is_spaced = skip_space();
      token_ = {.line = line_, .column = column_};
      token_.starts_line = tokens_.empty() || tokens_.back().line != line_;
      if (!rest_.empty()) read_token(is_spaced);
      pair_brackets();
      tokens_.push_back(token_);
    } while (token_.kind != Kind::End);
    return std::move(tokens_);
  }

 private:
  char peek(size_t ahead = 0) const { return ahead < rest_.size() ? rest_[ahead] : '\0'; }

  char take() {
    const char c = peek();
    if (!rest_.empty()) rest_.remove_prefix(1);
    if (c == '\n' || (c == '\r' && peek() != '\n')) {
      ++line_;
      column_ = 1;
    } else if (!continues_character(c)) {
      ++column_;
    }
    return c;
  }

  void take_while(bool (*accept)(char)) {
    while (accept(peek())) token_.text += take();
  }

  bool at_line_end() const { return rest_.empty() || peek() == '\n' || peek() == '\r'; }

  bool skip_space() {
    const size_t before = rest_.size();
    while (!rest_.empty()) {
      if (peek() == '#') {
        while (!at_line_end()) take();
      } else if (peek() == ' ' || peek() == '\t' || at_line_end()) {
        take();
      } else {
        break;
      }
    }
    return rest_.size() != before;
  }

  bool follows(std::string_view punctuation) const {
    return !tokens_.empty() && tokens_.back().kind == Kind::Punctuation &&
           tokens_.back().text == punctuation;
  }

  bool follows_operand() const {
    return follows(")") || (!tokens_.empty() && (tokens_.back().kind == Kind::Word ||
                                                 tokens_.back().kind == Kind::Number));
  }

  void read_token(bool is_spaced) {
    const char c = peek();
    const bool name_follows = is_word_character(peek(1)) || peek(1) == '"';
    if (is_digit(c)) {
      read_number();
    } else if (is_word_character(c)) {
      token_.kind = Kind::Word;
      take_while(is_word_character);
    } else if (c == '"') {
      token_.kind = Kind::String;
      read_string();
    } else if (c == '@' && name_follows) {
      read_name(Kind::Function);
    } else if (c == '%' && name_follows && (is_spaced || !follows_operand())) {  // Not n%4.
      read_name(Kind::Value);
    } else {
      read_punctuation();
    }
  }

  void read_number() {
    token_.kind = Kind::Number;
    take_while(is_word_character);
    if (follows(".")) return;  // %t.0.1 names two fields.
    if (peek() == '.') {
      token_.text += take();
      take_while(is_word_character);
    }
    const bool has_exponent = token_.text.ends_with('e') || token_.text.ends_with('E');
    if (has_exponent && (peek() == '-' || peek() == '+')) {
      token_.text += take();
      take_while(is_word_character);
    }
  }

  void read_name(Kind kind) {
    token_.kind = kind;
    take();
    if (peek() == '"') return read_string();
    take_while(is_word_character);
    token_.is_numbered = std::ranges::all_of(token_.text, is_digit);
  }

  void read_string() {
    take();
    while (peek() != '"') {
      if (at_line_end()) fail_at(token_, "this string does not end on its line");
      const char c = take();
      token_.text += c == '\\' ? read_escape() : c;
    }
    take();
  }

  char read_escape() {
    const char c = take();
    if (c == '"' || c == '\\') return c;
    if (c == 'n') return '\n';
    if (c == 't') return '\t';
    if (c == 'x') {
      const std::string digits{take(), take()};
      unsigned char byte = 0;
      const char* end = digits.data() + digits.size();
      if (std::from_chars(digits.data(), end, byte, 16).ptr == end) return static_cast<char>(byte);
    }
    fail_at(token_, R"(this string has an escape other than \", \\, \n, \t and \xNN)");
  }

  void read_punctuation() {
    token_.kind = Kind::Punctuation;
    const auto* found = std::ranges::find_if(
        kLongPunctuation, [&](std::string_view text) { return rest_.starts_with(text); });
    if (found != kLongPunctuation.end()) {
      while (token_.text != *found) token_.text += take();
      return;
    }
    const char c = take();
    token_.text = c;
    if (kShortPunctuation.find(c) != std::string_view::npos) return;
    if (c == ';') fail_at(token_, "new lines separate bindings, not ';'");
    if (c == '/') fail_at(token_, "division is written '//', and a comment starts with '#'");
    if (static_cast<unsigned char>(c) >= 0x80) {
      fail_at(token_, "only strings and comments may have characters outside ASCII");
    }
    fail_at(token_, "unexpected character ", quote(token_.text));
  }

  void pair_brackets() {
    if (token_.kind == Kind::End && !open_.empty()) {
      fail_at(tokens_[open_.back()], "this ", tokens_[open_.back()].describe(), " is not closed");
    }
    if (token_.kind != Kind::Punctuation) return;
    if (kOpeners.find(token_.text[0]) != std::string_view::npos) open_.push_back(tokens_.size());
    const size_t shape = kClosers.find(token_.text[0]);
    if (shape == std::string_view::npos) return;
    if (open_.empty()) fail_at(token_, "this ", token_.describe(), " closes nothing");
    Token& opener = tokens_[open_.back()];
    if (opener.text[0] != kOpeners[shape]) {
      fail_at(token_, "this ", token_.describe(), " does not close the ", opener.describe(),
              " at line ", opener.line, ", column ", opener.column);
    }
    opener.closer = tokens_.size();
    open_.pop_back();
  }

  std::string_view rest_;
  int line_ = 1;
  int column_ = 1;
  Token token_;
  std::vector<Token> tokens_;
  std::vector<size_t> open_;
};

}  // namespace

std::string Token::describe() const {
  switch (kind) {
    case Kind::String:
      return quote(text);
    case Kind::Value:
      return "%" + (is_numbered ? text : word_or_quoted(text));
    case Kind::Function:
      return "@" + word_or_quoted(text);
    case Kind::End:
      return "the end of the text";
    default:
      return "'" + text + "'";
  }
}

std::vector<Token> tokenize(std::string_view source) { return Lexer(source).run(); }

}  // namespace supple::ir::text
