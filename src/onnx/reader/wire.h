#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

/// Takes serialized protobuf messages apart, so that weights need not pass through the parser,
/// which would copy them.
namespace supple::importer {

enum class WireType : uint8_t { Varint = 0, Fixed64 = 1, Delimited = 2, Fixed32 = 5 };

/// Removes a variable-length integer from the front of `bytes`. Nothing, if it is cut short.
inline std::optional<uint64_t> take_varint(std::string_view& bytes) {
  uint64_t value = 0;
  for (int shift = 0; shift < 64 && !bytes.empty(); shift += 7) {
    const auto byte = static_cast<uint8_t>(bytes.front());
    bytes.remove_prefix(1);
    value |= uint64_t{byte & 0x7FU} << shift;
    if (byte < 0x80) return value;
  }
  return std::nullopt;
}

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
