#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

/// Takes serialized protobuf messages apart, so that weights need not pass through the parser,
/// which would copy them.
namespace supple::importer {

/// What precedes the contents of a field. A varint counts as part of it.
struct FieldHeader {
  static constexpr size_t kMostBytes = 20;

  uint64_t number;
  bool is_delimited;  ///< It is a string or a message.
  uint64_t length;    ///< Of the contents.
};

/// Removes one from the front of `bytes`. Nothing, if it is malformed or cut short.
std::optional<FieldHeader> take_header(std::string_view& bytes);

struct SplitMessage {
  enum class Fault : uint8_t { None, Truncated, Malformed };

  std::vector<std::string_view> chosen;  ///< The contents of each field that was asked for.
  std::vector<std::string_view> rest;    ///< Messages that together have all other fields.
  Fault fault = Fault::None;
};

/// Separates the strings or messages that have the field number `number` from `message`.
SplitMessage split_message(std::string_view message, int number);

}  // namespace supple::importer
