#pragma once

#include <onnx/onnx_pb.h>

#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "onnx/model.h"
#include "onnx/reader/wire.h"

namespace supple::importer {

/// What some attributes list, in place of their messages' own fields.
using LongLists = std::unordered_map<const onnx::AttributeProto*, Attribute>;

/// Gives the messages of a model to protobuf, but for the parts that it should not copy. Bytes
/// that are no such message throw `Error`.
struct Parser {
  const std::string& what;  ///< Names the model in errors.

  SplitMessage split(std::string_view bytes, int number) const;
  void merge(google::protobuf::MessageLite& message, std::string_view fields) const;
  /// Parses `bytes` into `message`, but for the field `number`, whose contents it returns.
  std::vector<std::string_view> parse_except(google::protobuf::MessageLite& message, int number,
                                             std::string_view bytes) const;
  void parse_node(onnx::NodeProto& node, std::string_view bytes, LongLists& lists) const;
};

}  // namespace supple::importer
