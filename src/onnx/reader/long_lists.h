#pragma once

#include <optional>
#include <string_view>

#include "onnx/model.h"

/// A large tree ensemble has a hundred million numbers and strings in its attributes. Protobuf's
/// parser would grow each list as it goes, and the reader then copy it, which takes a third of the
/// time of compiling.
namespace supple::importer {

struct LongList {
  Attribute items;
  int type;                        ///< ONNX's number for such an attribute.
  std::string_view before, after;  ///< Messages with the attribute's other fields.
};

/// Reads the first run of integers, floats or strings in a serialized attribute. Nothing unless the
/// attribute is long, and the run is whole and written item by item, as ONNX's own schema has it.
std::optional<LongList> find_long_list(std::string_view attribute);

inline constexpr size_t kLongListBytes = 1 << 16;

}  // namespace supple::importer
