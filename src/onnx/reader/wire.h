#pragma once

#include <string>
#include <string_view>
#include <vector>

/// Takes serialized protobuf messages apart, so that weights need not pass through the parser,
/// which would copy them.
namespace supple::importer {

struct SplitMessage {
  enum class Fault : uint8_t { None, Truncated, Malformed };

  std::vector<std::string_view> chosen;  ///< The contents of each field that was asked for.
  std::string rest;                      ///< A message with all other fields.
  Fault fault = Fault::None;
};

/// Separates the strings or messages that have the field number `number` from `message`.
SplitMessage split_message(std::string_view message, int number);

}  // namespace supple::importer
