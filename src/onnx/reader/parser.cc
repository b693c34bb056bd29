#include "onnx/reader/parser.h"

#include <google/protobuf/io/coded_stream.h>

#include <climits>

#include "onnx/reader/long_lists.h"

namespace supple::importer {
namespace {

/// Far beyond Supple's own limit on nesting, whose refusal says more.
constexpr int kDeepestMessage = 1000;

Error damaged(const std::string& what) {
  return Error(what + " is not an ONNX model, or is damaged");
}

void check_size(std::string_view fields, const std::string& what) {
  if (fields.size() > INT_MAX) throw Error(what + " holds more than 2 GB outside its initializers");
}

}  // namespace

SplitMessage Parser::split(std::string_view bytes, int number) const {
  SplitMessage result = split_message(bytes, number);
  if (result.fault == SplitMessage::Fault::Truncated)
    throw Error(what + " is truncated: it ends in the middle of the model");
  if (result.fault == SplitMessage::Fault::Malformed) throw damaged(what);
  return result;
}

void Parser::merge(google::protobuf::MessageLite& message, std::string_view fields) const {
  check_size(fields, what);
  google::protobuf::io::CodedInputStream stream(reinterpret_cast<const uint8_t*>(fields.data()),
                                                static_cast<int>(fields.size()));
  stream.SetRecursionLimit(kDeepestMessage);
  if (!message.MergeFromCodedStream(&stream) || !stream.ConsumedEntireMessage())
    throw damaged(what);
}

std::vector<std::string_view> Parser::parse_except(google::protobuf::MessageLite& message,
                                                   int number, std::string_view bytes) const {
  SplitMessage parts = split(bytes, number);
  for (const std::string_view fields : parts.rest) merge(message, fields);
  return std::move(parts.chosen);
}

void Parser::parse_node(onnx::NodeProto& node, std::string_view bytes, LongLists& lists) const {
  if (bytes.size() < kLongListBytes) return merge(node, bytes);
  check_size(bytes, what);
  for (const std::string_view attribute :
       parse_except(node, onnx::NodeProto::kAttributeFieldNumber, bytes)) {
    onnx::AttributeProto& proto = *node.add_attribute();
    if (std::optional<LongList> list = find_long_list(attribute)) {
      merge(proto, list->before);
      merge(proto, list->after);
      const bool is_whole =
          proto.ints().empty() && proto.floats().empty() && proto.strings().empty();
      if (is_whole && proto.type() == list->type) {
        lists.emplace(&proto, std::move(list->items));
        continue;
      }
      proto.Clear();
    }
    merge(proto, attribute);
  }
}

}  // namespace supple::importer
