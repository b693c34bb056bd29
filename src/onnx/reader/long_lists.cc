#include "onnx/reader/long_lists.h"

#include <onnx/onnx_pb.h>

#include <algorithm>
#include <cstring>

#include "onnx/reader/wire.h"

namespace supple::importer {
namespace {

constexpr char tag_of(int field, WireType type) {
  return static_cast<char>(field * 8 + static_cast<int>(type));
}

constexpr char kIntegerTag = tag_of(onnx::AttributeProto::kIntsFieldNumber, WireType::Varint);
constexpr char kFloatTag = tag_of(onnx::AttributeProto::kFloatsFieldNumber, WireType::Fixed32);
constexpr char kStringTag = tag_of(onnx::AttributeProto::kStringsFieldNumber, WireType::Delimited);

bool take_item(std::string_view& bytes, std::vector<int64_t>& list) {
  const std::optional<uint64_t> value = take_varint(bytes);
  if (value) list.push_back(static_cast<int64_t>(*value));
  return value.has_value();
}

bool take_item(std::string_view& bytes, std::vector<double>& list) {
  float value = 0;
  if (bytes.size() < sizeof value) return false;
  std::memcpy(&value, bytes.data(), sizeof value);
  bytes.remove_prefix(sizeof value);
  list.push_back(value);
  return true;
}

bool take_item(std::string_view& bytes, std::vector<std::string>& list) {
  const std::optional<uint64_t> length = take_varint(bytes);
  if (!length || *length > bytes.size()) return false;
  list.emplace_back(bytes.substr(0, *length));
  bytes.remove_prefix(*length);
  return true;
}

/// Each item starts with `tag`, so there are at most as many as such bytes.
template <typename T>
std::optional<LongList> take_list(std::string_view before, std::string_view rest, char tag,
                                  int type) {
  std::vector<T> list;
  list.reserve(std::ranges::count(rest, tag));
  while (rest.starts_with(tag)) {
    rest.remove_prefix(1);
    if (!take_item(rest, list)) return std::nullopt;
  }
  return LongList{std::move(list), type, before, rest};
}

}  // namespace

std::optional<LongList> find_long_list(std::string_view attribute) {
  for (std::string_view rest = attribute; rest.size() >= kLongListBytes;) {
    const std::string_view before = attribute.substr(0, attribute.size() - rest.size());
    if (rest.starts_with(kIntegerTag))
      return take_list<int64_t>(before, rest, kIntegerTag, onnx::AttributeProto::INTS);
    if (rest.starts_with(kFloatTag))
      return take_list<double>(before, rest, kFloatTag, onnx::AttributeProto::FLOATS);
    if (rest.starts_with(kStringTag))
      return take_list<std::string>(before, rest, kStringTag, onnx::AttributeProto::STRINGS);
    const std::optional<FieldHeader> field = take_header(rest);
    if (!field || field->length > rest.size()) break;
    rest.remove_prefix(field->length);
  }
  return std::nullopt;
}

}  // namespace supple::importer
