#include "onnx/reader/wire.h"

#include <memory>

namespace supple::importer {
namespace {

/// Removes what precedes a field's contents from `bytes`, and gives the contents' length.
std::optional<uint64_t> take_length(std::string_view& bytes, WireType wire_type) {
  switch (wire_type) {
    case WireType::Varint:
      return take_varint(bytes) ? std::optional<uint64_t>(0) : std::nullopt;
    case WireType::Fixed64:
      return 8;
    case WireType::Delimited:
      return take_varint(bytes);
    case WireType::Fixed32:
      return 4;
    default:
      return std::nullopt;
  }
}

}  // namespace

std::optional<FieldHeader> take_header(std::string_view& bytes) {
  const std::optional<uint64_t> tag = take_varint(bytes);
  const std::optional<uint64_t> length =
      tag ? take_length(bytes, WireType(*tag % 8)) : std::nullopt;
  if (!length) return std::nullopt;
  return FieldHeader{*tag / 8, WireType(*tag % 8) == WireType::Delimited, *length};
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
      result.rest.back() = {result.rest.back().begin(), message.begin() + field->length};
    } else {
      result.rest.emplace_back(start, message.data() + field->length);
    }
    message.remove_prefix(field->length);
  }
  return result;
}

}  // namespace supple::importer
