#include "onnx/reader/formats.h"

#include <algorithm>
#include <array>

namespace supple::importer {
namespace {

struct Magic {
  size_t offset;
  std::string_view bytes;
  std::string_view explanation;
};

constexpr auto kMagics = std::to_array<Magic>({
    {0, "\x1f\x8b", "it is compressed with gzip; unpack it with `gunzip` or `tar -xf`"},
    {0, "BZh", "it is compressed with bzip2; unpack it with `bunzip2` or `tar -xf`"},
    {0, "\xfd\x37zXZ", "it is compressed with xz; unpack it with `unxz` or `tar -xf`"},
    {0, "\x28\xb5\x2f\xfd", "it is compressed with zstd; unpack it with `unzstd` or `tar -xf`"},
    {0, "\x04\x22\x4d\x18", "it is compressed with lz4; unpack it with `unlz4`"},
    {0, "7z\xbc\xaf", "it is a 7-Zip archive; unpack it with `7z x`"},
    {257, "ustar", "it is a tar archive; unpack it with `tar -xf`"},
    {0, "PK\x03\x04",
     "it is a zip archive; unpack it with `unzip`, or export it to ONNX if PyTorch or Keras saved "
     "it"},
    {4, "ORTM",
     "it is in ONNX Runtime's own .ort format; use the .onnx file that it was made from"},
    {4, "TFL3", "it is a TensorFlow Lite model; convert it to ONNX"},
    {0, "GGUF", "it is a GGUF file; export the model to ONNX"},
    {0, "\x89HDF", "it is an HDF5 file; export the model to ONNX"},
});

/// `text` from its first word on, after any byte order mark, spaces and comments.
std::string_view skip_preamble(std::string_view text) {
  constexpr std::string_view kMark = "\xef\xbb\xbf";
  if (text.starts_with(kMark)) text.remove_prefix(kMark.size());
  while (true) {
    text.remove_prefix(std::min(text.find_first_not_of(" \t\r\n"), text.size()));
    if (!text.starts_with('#')) return text;
    text.remove_prefix(std::min(text.find('\n'), text.size()));
  }
}

/// The three forms of text that onnx.save writes, which it picks by the file's suffix.
std::string_view explain_text(std::string_view bytes) {
  constexpr size_t kExamined = 4096;
  const std::string_view text = skip_preamble(bytes).substr(0, kExamined);
  const auto has = [&](std::string_view word) { return text.find(word) != std::string_view::npos; };
  if (has("<!DOCTYPE") || has("<!doctype") || has("<html")) {
    return "it is a web page; download the file itself";
  }
  if (has(std::string_view("\0", 1))) return {};
  const bool names_field = has("ir_version") || has("irVersion") || has("opset_import") ||
                           has("opsetImport") || has("op_type") || has("opType");
  if (!names_field) return {};
  if (text.starts_with('{')) {
    return "it is written as JSON; convert it in Python with "
           "onnx.save(onnx.load(PATH, format=\"json\"), \"model.onnx\")";
  }
  if (text.starts_with('<')) {
    return "it is written in ONNX's text syntax; convert it in Python with "
           "onnx.save(onnx.load(PATH, format=\"onnxtxt\"), \"model.onnx\")";
  }
  return "it is written in protobuf's text format; convert it in Python with "
         "onnx.save(onnx.load(PATH, format=\"textproto\"), \"model.onnx\")";
}

}  // namespace

std::string_view explain_format(std::string_view bytes) {
  for (const Magic& magic : kMagics) {
    if (bytes.substr(std::min(magic.offset, bytes.size())).starts_with(magic.bytes)) {
      return magic.explanation;
    }
  }
  return explain_text(bytes);
}

}  // namespace supple::importer
