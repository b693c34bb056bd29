#pragma once

#include <algorithm>
#include <string_view>
#include <utility>
#include <vector>

#include "ir/text/lexer.h"

namespace supple::ir::text {

/// A place in a list of tokens.
class Cursor {
 public:
  explicit Cursor(std::vector<Token> tokens) : tokens_(std::move(tokens)) {}

  size_t position() const { return position_; }
  void seek(size_t position) { position_ = position; }

  const Token& peek(size_t ahead = 0) const {
    return tokens_[std::min(position_ + ahead, tokens_.size() - 1)];
  }
  const Token& next() {
    const Token& token = peek();
    if (token.kind != Token::Kind::End) ++position_;
    return token;
  }
  /// Moves past a token, or past all that a bracket encloses.
  void skip() {
    if (const Token& token = next(); token.closer != 0) position_ = token.closer + 1;
  }

  /// Whether a token is this word or punctuation.
  bool at(std::string_view text, size_t ahead = 0) const {
    const Token& token = peek(ahead);
    return (token.kind == Token::Kind::Word || token.kind == Token::Kind::Punctuation) &&
           token.text == text;
  }
  bool at(Token::Kind kind) const { return peek().kind == kind; }

  bool accept(std::string_view text) {
    if (!at(text)) return false;
    next();
    return true;
  }
  void expect(std::string_view text) {
    if (!accept(text)) expected(str("'", text, "'"));
  }
  const Token& expect(Token::Kind kind, std::string_view what) {
    if (!at(kind)) expected(what);
    return next();
  }
  [[noreturn]] void expected(std::string_view what) const {
    fail_at(peek(), "expected ", what, ", but found ", peek().describe());
  }

  /// Reads items with commas between them, and perhaps after them, and then `closer`.
  template <typename ReadItem>
  void items_until(std::string_view closer, const ReadItem& read_item) {
    while (!accept(closer)) {
      read_item();
      if (!accept(",") && !at(closer)) expected(str("',' or '", closer, "'"));
    }
  }

  /// Lives while a recursive rule runs, so that no text can exhaust the stack.
  class Level {
   public:
    explicit Level(Cursor& cursor) : cursor_(cursor) {
      if (cursor.depth_ == kMaxDepth) fail_at(cursor.peek(), "this is nested too deeply");
      ++cursor.depth_;
    }
    Level(const Level&) = delete;
    Level& operator=(const Level&) = delete;
    ~Level() { --cursor_.depth_; }

   private:
    Cursor& cursor_;
  };

 private:
  static constexpr int kMaxDepth = 256;

  std::vector<Token> tokens_;
  size_t position_ = 0;
  int depth_ = 0;
};

}  // namespace supple::ir::text
