#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <span>
#include <string_view>
#include <vector>

/// The outer layer of an executable file: a header, a table of sections, and checksums that
/// together cover every byte. docs/bytecode.md gives the layout.
namespace supple::vm {

/// Append-only.
enum class Section : uint32_t {
  Target = 1,
  Signature,
  Functions,
  Sites,
  Kernels,
  Library,
  Constants,
  Weights,
  Work,
  // A file has the sections from here on only if it needs them.
  Ptx,
  CustomCalls,
  Report,
  Reservations,
  Caches,
  Derivations,
  Strings,
  Levels,
  Services,
};

/// The content of each section, in pieces so that weights need no copy.
using SectionPieces = std::map<Section, std::vector<std::string_view>>;

/// `count` zero bytes, at most 128.
std::string_view zeros(size_t count);

/// Receives the whole content of a file, in pieces that are valid during the call.
using FileSink = std::function<void(std::span<const std::string_view> pieces)>;

void write_sections(const SectionPieces& sections, const FileSink& sink);

/// Finds the sections that this version knows, each at a multiple of 64 bytes into `file`. Throws
/// `Error` with the cause if the file is foreign, newer, truncated or damaged.
std::map<Section, std::string_view> read_sections(std::string_view file);

}  // namespace supple::vm
