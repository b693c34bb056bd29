#include "vm/loading/sections.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <array>
#include <bit>
#include <cstring>

#include "supple/error.h"

namespace supple::vm {
namespace {

static_assert(std::endian::native == std::endian::little);

constexpr std::string_view kMagic = "\x89SUPPLE\n";
constexpr uint32_t kVersion = 1;
constexpr uint32_t kRequired = 1;
constexpr uint64_t kSectionAlignment = 64;

/// In the order of `Section`.
constexpr auto kSectionNames = std::to_array<std::string_view>(
    {"target", "signature", "functions", "sites", "kernels", "library", "constants", "weights",
     "work", "ptx", "custom calls", "report", "reservations", "caches", "derivations", "strings",
     "levels", "services"});

struct Header {
  std::array<char, 8> magic;
  uint32_t version;
  uint32_t sections;
  uint64_t file_size;
  uint64_t checksum;  ///< Of all that precedes the first section, with this field as 0.
};

struct Entry {
  uint32_t kind;
  uint32_t flags;
  uint64_t offset;
  uint64_t size;
  uint64_t checksum;  ///< Of the section and its padding.
};

uint64_t aligned(uint64_t size) {
  return (size + kSectionAlignment - 1) / kSectionAlignment * kSectionAlignment;
}

uint64_t table_end(uint64_t sections) { return aligned(sizeof(Header) + sections * sizeof(Entry)); }

uint64_t checksum(std::span<const std::string_view> pieces) {
  XXH3_state_t state = {};
  XXH3_64bits_reset(&state);
  for (const std::string_view piece : pieces) {
    XXH3_64bits_update(&state, piece.data(), piece.size());
  }
  return XXH3_64bits_digest(&state);
}

uint64_t table_checksum(std::string_view table) {
  return checksum(std::array{table.substr(0, offsetof(Header, checksum)), zeros(sizeof(uint64_t)),
                             table.substr(sizeof(Header))});
}

template <typename Record>
Record read_record(std::string_view file, size_t offset) {
  Record record;
  std::memcpy(&record, file.data() + offset, sizeof record);
  return record;
}

Header read_header(std::string_view file) {
  if (file.empty()) throw Error("the file is empty");
  if (!kMagic.starts_with(file.substr(0, kMagic.size()))) {
    throw Error("it is not a Supple executable");
  }
  if (file.size() < sizeof(Header)) throw Error("the file is truncated within its header");
  const auto header = read_record<Header>(file, 0);
  if (header.version > kVersion) {
    throw Error(str("it needs a newer Supple: its format is version ", header.version,
                    ", and this one reads up to ", kVersion));
  }
  const bool has_table = table_end(header.sections) <= file.size();
  if (has_table && table_checksum(file.substr(0, table_end(header.sections))) != header.checksum) {
    throw Error("the file is damaged: its header fails its checksum");
  }
  if (file.size() < header.file_size) {
    throw Error(
        str("the file is truncated: it has ", file.size(), " of ", header.file_size, " bytes"));
  }
  if (!has_table) throw Error("the file is damaged: its header lists too many sections");
  if (file.size() > header.file_size) throw Error("the file is damaged: it goes on past its end");
  return header;
}

}  // namespace

std::string_view zeros(size_t count) {
  static constexpr std::array<char, 128> kZeros = {};
  return std::string_view(kZeros.data(), kZeros.size()).substr(0, count);
}

void write_sections(const SectionPieces& sections, const FileSink& sink) {
  std::string table(table_end(sections.size()), '\0');
  std::vector<std::string_view> file = {table};
  Header header = {.version = kVersion, .file_size = table.size()};
  kMagic.copy(header.magic.data(), header.magic.size());
  for (const auto& [kind, pieces] : sections) {
    const bool is_needed = kind != Section::Report && kind != Section::Reservations;
    Entry entry = {static_cast<uint32_t>(kind), is_needed ? kRequired : 0, header.file_size};
    for (const std::string_view piece : pieces) entry.size += piece.size();
    file.insert(file.end(), pieces.begin(), pieces.end());
    file.push_back(zeros(aligned(entry.size) - entry.size));
    entry.checksum = checksum(std::span(file).last(pieces.size() + 1));
    std::memcpy(&table[sizeof header + header.sections++ * sizeof entry], &entry, sizeof entry);
    header.file_size += aligned(entry.size);
  }
  std::memcpy(table.data(), &header, sizeof header);
  header.checksum = table_checksum(table);
  std::memcpy(table.data(), &header, sizeof header);
  sink(file);
}

std::map<Section, std::string_view> read_sections(std::string_view file) {
  const Header header = read_header(file);
  std::map<Section, std::string_view> sections;
  uint64_t offset = table_end(header.sections);
  for (size_t number = 0; number < header.sections; ++number) {
    const auto entry = read_record<Entry>(file, sizeof header + number * sizeof(Entry));
    const bool known = entry.kind >= 1 && entry.kind <= kSectionNames.size();
    const std::string name = known ? str(kSectionNames[entry.kind - 1]) : str(entry.kind);
    if (!known && (entry.flags & kRequired) != 0) {
      throw Error(str("it needs a newer Supple: section ", name, " is unknown"));
    }
    const uint64_t room = file.size() - offset;
    if (entry.offset != offset || entry.size > room || aligned(entry.size) > room) {
      throw Error(str("the file is damaged: section '", name, "' is out of place"));
    }
    if (XXH3_64bits(file.data() + offset, aligned(entry.size)) != entry.checksum) {
      throw Error(str("the file is damaged: section '", name, "' fails its checksum"));
    }
    if (known) sections[static_cast<Section>(entry.kind)] = file.substr(offset, entry.size);
    offset += aligned(entry.size);
  }
  if (std::distance(sections.begin(), sections.upper_bound(Section::Work)) <
      static_cast<int>(Section::Work)) {
    throw Error("the file is damaged: a section is missing");
  }
  return sections;
}

}  // namespace supple::vm
