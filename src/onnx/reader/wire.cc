#include "onnx/reader/wire.h"

#include <memory>

namespace supple::importer {
namespace {

enum WireType : uint8_t { kVarint = 0, kFixed64 = 1, kDelimited = 2, kFixed32 = 5 };

/// Removes a variable-length integer from the front of `bytes`.
std::optional<uint64_t> take_varint(std::string_view& bytes) {
  uint64_t value = 0;
  for (int shift = 0; shift < 64 && !bytes.empty(); shift += 7) {
    const auto byte = static_cast<uint8_t>(bytes.front());
    bytes.remove_prefix(1);
    value |= uint64_t{byte & 0x7FU} << shift;
    if (byte < 0x80) return value;
  }
  return std::nullopt;
}

/// Removes what precedes a field's contents from `bytes`, and gives the contents' length.
std::optional<uint64_t> take_length(std::string_view& bytes, uint64_t wire_type) {
  switch (wire_type) {
    case kVarint:
      return take_varint(bytes) ? std::optional<uint64_t>(0) : std::nullopt;
    case kFixed64:
      return 8;
    case kDelimited:
      return take_varint(bytes);
    case kFixed32:
      return 4;
    default:
      return std::nullopt;
  }
}

}  // namespace

std::optional<FieldHeader> take_header(std::string_view& bytes) {
  const std::optional<uint64_t> tag = take_varint(bytes);
  const std::optional<uint64_t> length = tag ? take_length(bytes, *tag % 8) : std::nullopt;
  if (!length) return std::nullopt;
  return FieldHeader{*tag / 8, *tag % 8 == kDelimited, *length};
}

SplitMessage split_message(std::string_view message, int number) {
  SplitMessage result;
  while (!message.empty()) {
    const char* start = message.data();
    const std::optional<FieldHeader> field = take_header(message);
    if (!field || field->length > message.size()) {
      const bool ends_early = field || message.empty();
      result.fault = ends_early ? SplitMessage::Fault::Truncated : SplitMessage::Fault::Malformed;
      break;
    }
    if (field->is_delimited && field->number == static_cast<uint64_t>(number)) {
      result.chosen.push_back(message.substr(0, field->length));
    } else if (!result.rest.empty() && std::to_address(result.rest.back().end()) == start) {
      result.rest.back() = {result.rest.back().data(), message.data() + field->length};
    } else {
      result.rest.emplace_back(start, message.data() + field->length);
    }
    message.remove_prefix(field->length);
  }
  return result;
}

}  // namespace supple::importer
