#include "onnx/reader/outline.h"

#include <onnx/onnx_pb.h>

#include <algorithm>
#include <functional>
#include <map>
#include <vector>

#include "onnx/reader/files.h"
#include "onnx/reader/wire.h"

namespace supple::importer {
namespace {

/// A string or a message, and where its contents lie in the model.
struct Part {
  std::string_view kind;
  uint64_t begin, end;
};

/// For each message of onnx.proto, the numbers of the fields that lead to what an outline has.
const std::map<std::string_view, std::map<uint64_t, std::string_view>> kFields = {
    {"model", {{7, "main"}, {25, "function"}}},
    {"main",
     {{1, "node"},
      {5, "initializer"},
      {15, "sparse"},
      {10, "description"},
      {11, "input"},
      {12, "output"}}},
    {"function", {{7, "node"}, {11, "attribute"}}},
    {"graph", {{1, "node"}, {5, "tensor"}, {15, "sparse"}}},
    {"node", {{5, "attribute"}}},
    {"attribute",
     {{5, "tensor"}, {6, "graph"}, {10, "tensor"}, {11, "graph"}, {22, "sparse"}, {23, "sparse"}}},
    {"sparse", {{1, "tensor"}, {2, "tensor"}}},
    {"tensor", {{13, "external data"}}},
    {"initializer", {{13, "external data"}}},
    {"external data", {{1, "key"}, {2, "value"}}}};

/// Gives the model's bytes from an offset on, of a length.
using Read = std::function<std::string_view(uint64_t, uint64_t)>;

void add_port(const std::string& bytes, std::vector<Outline::Port>& ports) {
  onnx::ValueInfoProto proto;
  if (!proto.ParseFromString(bytes)) return;
  Outline::Port& port = ports.emplace_back(Outline::Port{proto.name(), std::nullopt});
  if (!proto.type().tensor_type().has_shape()) return;
  port.shape.emplace();
  for (const auto& dim : proto.type().tensor_type().shape().dim())
    port.shape->push_back(
        {dim.has_dim_value() ? dim.dim_value() : -1, dim.dim_param(), dim.denotation()});
}

void add_external(const std::string& bytes, std::vector<Outline::ExternalTensor>& tensors) {
  onnx::TensorProto proto;
  if (!proto.ParseFromString(bytes)) return;
  tensors.push_back(
      {proto.name(), proto.data_type(), {proto.dims().begin(), proto.dims().end()}, {}});
  for (const auto& entry : proto.external_data()) tensors.back().place[entry.key()] = entry.value();
}

Outline outline(const Read& read, uint64_t size) {
  Outline found;
  for (std::vector<Part> pending = {{"model", 0, size}}; !pending.empty();) {
    const auto [kind, begin, end] = pending.back();
    pending.pop_back();
    const size_t others = pending.size();
    uint64_t at = begin;
    std::map<std::string_view, std::string> texts;
    for (const auto& fields = kFields.at(kind); at < end;) {
      std::string_view head = read(at, std::min(end - at, FieldHeader::kMostBytes));
      at += head.size();
      const std::optional<FieldHeader> field = take_header(head);
      at -= head.size();
      if (!field || field->number == 0 || field->length > end - at) break;
      if (const auto inner = fields.find(field->number);
          field->is_delimited && inner != fields.end()) {
        if (kFields.contains(inner->second)) {
          pending.push_back({inner->second, at, at + field->length});
        } else {
          const std::string& text = texts[inner->second] = read(at, field->length);
          if (inner->second == "input") add_port(text, found.inputs);
          if (inner->second == "output") add_port(text, found.outputs);
        }
      }
      at += field->length;
    }
    if (kind == "main") found.graph_description.insert(0, texts["description"]);
    if (kind == "initializer" && pending.size() > others)
      add_external(std::string(read(begin, end - begin)), found.external);
    if (texts.contains("key") && texts["key"] == "location")
      found.weight_files.insert(texts["value"]);
  }
  return found;
}

}  // namespace

Outline outline_bytes(std::string_view bytes) {
  return outline([&](uint64_t at, uint64_t length) { return bytes.substr(at, length); },
                 bytes.size());
}

Outline outline_file(const std::filesystem::path& path) {
  // A graph has many small fields, and one system call serves all that share a page.
  constexpr uint64_t kPage = 4096;
  InputFile file(path);
  uint64_t start = 0;
  std::string_view window;
  const auto read = [&](uint64_t at, uint64_t length) {
    if (at < start || at + length > start + window.size()) {
      start = at - at % kPage;
      window = file.read(start, std::min(at + length + kPage, file.size()) - start);
    }
    return window.substr(at - start, length);
  };
  return outline(read, file.size());
}

}  // namespace supple::importer
