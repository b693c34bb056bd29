// Each record has one `transfer` function, which both writes and reads it, so the two cannot
// disagree. Saved executables depend on the order and the width of every field.

#include "vm/loading/program_file.h"

#include <algorithm>
#include <concepts>
#include <ranges>
#include <type_traits>
#include <utility>
#include <variant>

#include "format/abi.h"
#include "format/instruction_set.h"
#include "supple/error.h"
#include "vm/loading/weights.h"

namespace supple::vm {
namespace {

constexpr int kDeepestType = 64;

template <typename T, typename Record>
concept Is = std::same_as<std::remove_const_t<T>, Record>;

template <typename T>
concept Scalar = std::is_arithmetic_v<T> || std::is_enum_v<T>;

void require_known(bool known, std::string_view what, auto number) {
  if (known) return;
  throw Error(
      str("it needs a newer Supple: ", what, " ", static_cast<int64_t>(number), " is unknown"));
}

void require_known(DType type) {
  require_known(dtype_numbered(static_cast<int64_t>(type)).has_value(), "element type", type);
}

void transfer(auto& io, Is<Axis> auto& axis) { io(axis.size, axis.name); }

void transfer(auto& io, Is<ValueType> auto& type) {
  if (++io.type_depth > kDeepestType) throw Error("a type is nested too deeply");
  io(type.kind, type.dtype, type.shape, type.elements, type.name);
  --io.type_depth;
  require_known(type.kind <= ValueType::Kind::Map, "kind of type", type.kind);
  require_known(type.dtype);
}

void transfer(auto& io, Is<Port> auto& port) { io(port.name, port.type, port.default_constant); }

void transfer(auto& io, Is<DataDefinition::Constructor> auto& constructor) {
  io(constructor.name, constructor.fields);
}

void transfer(auto& io, Is<DataDefinition> auto& type) { io(type.name, type.constructors); }

void transfer(auto& io, Is<Signature> auto& signature) {
  io(signature.inputs, signature.outputs, signature.data_types, signature.metadata);
}

void transfer(auto& io, Is<Instruction> auto& instruction) {
  io(instruction.opcode);
  require_known(is_known(instruction.opcode), "opcode", instruction.opcode);
  const OpcodeInfo& info = info_of(instruction.opcode);
  if (info.has_result()) io(instruction.result);
  if (info.index != Index::None) io(instruction.index);
  if (info.has_site()) io(instruction.site);
  io(instruction.registers, instruction.slots);

  const int32_t index = instruction.index;
  if (info.index == Index::Routine) require_known(index < std::ssize(kRoutines), "routine", index);
  if (info.index == Index::Builtin) require_known(index < std::ssize(kBuiltins), "builtin", index);
}

void transfer(auto& io, Is<Function> auto& function) {
  io(function.name, function.parameters, function.slot_parameters, function.registers,
     function.slots, function.code);
}

void transfer(auto& io, Is<FailureSite> auto& site) { io(site.origin, site.message); }

void transfer(auto& io, Is<Term> auto& term) { io(term.coefficient, term.scalars); }

void transfer(auto& io, Is<Work> auto& work) {
  io(work.site, work.origins, work.operations, work.bytes, work.workload, work.rows);
}

void transfer(auto& io, Is<CustomCall::Output> auto& output) {
  io(output.type, output.axes);
  require_known(output.type);
  for (const auto axis : output.axes) {
    require_known(axis <= CustomCall::Extent::Any, "kind of axis", axis);
  }
}

void transfer(auto& io, Is<CustomCall> auto& call) {
  io(call.name, call.signature, call.has_input, call.outputs, call.attributes);
}

/// Such an attribute is an operand of its call.
void transfer(auto&, Is<TensorView> auto&) {}

void transfer(auto& io, Is<Reservation> auto& reservation) {
  io(reservation.bytes, reservation.sites);
}

void transfer(auto& io, Is<Cache> auto& cache) {
  io(cache.input, cache.output, cache.axis, cache.clears, cache.wraps);
}

void transfer(auto& io, Is<Derivation> auto& derivation) {
  io(derivation.result, derivation.source, derivation.matrix, derivation.length);
}

void transfer(auto& io, Is<StringTable> auto& table) {
  io(table.seed, table.bytes, table.ends, table.slots);
  if (!table.is_sound()) throw Error("the file is damaged: its table of strings is not whole");
}

void transfer(auto& io, Is<PackedMatrix::Digit> auto& digit) { io(digit.radix, digit.stride); }

void transfer(auto& io, Is<PackedMatrix::Axis> auto& axis) { io(axis.size, axis.digits); }

void transfer(auto& io, Is<PackedMatrix> auto& packed) {
  auto& [bits, bias, batch, rows, columns] = packed.layout;
  io(packed.constant, packed.matrix, bits, bias, batch, rows, columns);
}

void transfer(auto& io, Is<Placement> auto& placement) {
  io(placement.type, placement.shape, placement.offset);
  require_known(placement.type);
}

class Writer {
 public:
  void operator()(const auto&... fields) { (put(fields), ...); }

  std::string bytes;
  int type_depth = 0;

 private:
  template <typename T>
  void put(const T& value) {
    if constexpr (Scalar<T>) {
      bytes.append(reinterpret_cast<const char*>(&value), sizeof value);
    } else if constexpr (std::ranges::range<T>) {
      put(static_cast<uint32_t>(value.size()));
      for (const auto& item : value) put(item);
    } else {
      transfer(*this, value);
    }
  }

  template <typename T>
  void put(const std::optional<T>& value) {
    put(static_cast<uint8_t>(value.has_value()));
    if (value) put(*value);
  }

  template <typename T>
  void put(const std::pair<const std::string, T>& entry) {
    (*this)(entry.first, entry.second);
  }

  void put(const NodeAttribute& attribute) {
    put(static_cast<uint8_t>(attribute.index()));
    std::visit([this](const auto& value) { this->put(value); }, attribute);
  }
};

/// Every item takes at least a byte, and lists grow as they are read, so a false count runs out of
/// input before it can claim much memory.
class Reader {
 public:
  explicit Reader(std::string_view bytes) : rest_(bytes) {}

  void operator()(auto&... fields) { (get(fields), ...); }

  template <typename T>
  T next() {
    T value = {};
    get(value);
    return value;
  }

  int type_depth = 0;

 private:
  std::string_view take(size_t count) {
    if (count > rest_.size()) throw Error("the file is damaged: a section ends within a record");
    return std::exchange(rest_, rest_.substr(count)).substr(0, count);
  }

  template <typename T>
  void get(T& value) {
    if constexpr (Scalar<T>) {
      take(sizeof value).copy(reinterpret_cast<char*>(&value), sizeof value);
    } else {
      transfer(*this, value);
    }
  }

  template <typename T, typename Allocator>
  void get(std::vector<T, Allocator>& list) {
    list.clear();
    for (auto count = next<uint32_t>(); count > 0; --count) get(list.emplace_back());
  }

  template <typename T>
  void get(std::optional<T>& value) {
    if (next<uint8_t>() != 0) value = next<T>();
  }

  template <typename Allocator>
  void get(std::basic_string<char, std::char_traits<char>, Allocator>& text) {
    text = take(next<uint32_t>());
  }

  template <typename T>
  void get(std::map<std::string, T>& map) {
    for (auto count = next<uint32_t>(); count > 0; --count) get(map[next<std::string>()]);
  }

  template <typename... Kinds>
  void get(std::variant<Kinds...>& attribute) {
    const auto kind = next<uint8_t>();
    require_known(kind < sizeof...(Kinds), "kind of attribute", kind);
    attribute = std::array{std::variant<Kinds...>(std::in_place_type<Kinds>)...}[kind];
    std::visit([this](auto& value) { this->get(value); }, attribute);
  }

  std::string_view rest_;
};

/// Calls `visit` with each section that holds records, and its fields.
void for_each_section(Is<Program> auto& program, auto& placements, auto visit) {
  visit(Section::Target, program.arch, program.features);
  visit(Section::Signature, program.signature);
  visit(Section::Functions, program.functions);
  visit(Section::Sites, program.sites);
  visit(Section::Kernels, program.kernels);
  visit(Section::Constants, placements);
  visit(Section::Work, program.work);
}

/// A level that follows the first. All have the same strings.
void transfer_level(auto& io, Is<Program> auto& level, auto& placements) {
  for_each_section(level, placements, [&](Section, auto&... fields) { io(fields...); });
  io(level.library, level.custom_calls, level.report, level.reservations, level.caches,
     level.derivations, level.matrices);
}

/// Makes a program of format 1 into what the rest of the VM expects. All that is done for the sake
/// of old files belongs here.
///
/// In such a file, a call without checks may have the site just past the last. It gets an empty
/// one.
void migrate_format_1(Program& program) {
  const auto lacks_site = [end = std::ssize(program.sites)](const Instruction& call) {
    const OpcodeInfo& info = info_of(call.opcode);
    const bool has_checks =
        info.index == Index::Kernel || info.index == Index::Routine || info.index == Index::Builtin;
    return has_checks && call.site == end;
  };
  for (const Function& function : program.functions) {
    if (std::ranges::none_of(function.code, lacks_site)) continue;
    program.sites.emplace_back();
    return;
  }
}

}  // namespace

void save_levels(std::span<const Program> levels, const FileSink& sink) {
  const Program& program = levels.front();
  const StoredWeights weights = store_weights(levels);
  SectionPieces sections = {{Section::Library, {program.library}},
                            {Section::Weights, weights.pieces}};
  if (!program.ptx.empty()) sections[Section::Ptx] = {program.ptx};
  if (!program.report.empty()) sections[Section::Report] = {program.report};

  std::map<Section, Writer> writers;
  const auto write = [&](Section section, const auto&... fields) {
    writers[section](fields...);
    sections[section] = {writers[section].bytes};
  };
  for_each_section(program, weights.placements[0], write);
  if (!program.custom_calls.empty()) write(Section::CustomCalls, program.custom_calls);
  if (!program.ptx.empty()) write(Section::Services, int64_t{sizeof(Context)});
  if (program.reservations) write(Section::Reservations, *program.reservations);
  if (!program.caches.empty()) write(Section::Caches, program.caches);
  if (!program.derivations.empty()) write(Section::Derivations, program.derivations);
  if (program.strings.size() > 1) write(Section::Strings, program.strings);
  if (levels.size() > 1) {
    for (size_t i = 1; i < levels.size(); ++i) {
      writers[Section::Levels](uint8_t{1});
      transfer_level(writers[Section::Levels], levels[i], weights.placements[i]);
    }
    write(Section::Levels, uint8_t{0}, program.matrices);
  }
  write_sections(sections, sink);
}

std::vector<Program> load_levels(const FileContent& file) {
  const std::map<Section, std::string_view> sections = read_sections(file.bytes);
  Program program;
  program.library = sections.at(Section::Library);
  if (sections.contains(Section::Ptx)) program.ptx = sections.at(Section::Ptx);
  if (sections.contains(Section::Report)) program.report = sections.at(Section::Report);
  std::vector<std::vector<Placement>> placements(1);
  const auto read = [&](Section section, auto&... fields) {
    Reader(sections.at(section))(fields...);
  };
  int64_t context_bytes = 0;
  if (sections.contains(Section::Services)) read(Section::Services, context_bytes);
  if (std::cmp_greater(context_bytes, sizeof(Context)))
    throw Error("it needs a newer Supple: its kernels use services that this one lacks");
  for_each_section(program, placements[0], read);
  if (sections.contains(Section::CustomCalls)) read(Section::CustomCalls, program.custom_calls);
  if (sections.contains(Section::Reservations))
    read(Section::Reservations, program.reservations.emplace());
  if (sections.contains(Section::Caches)) read(Section::Caches, program.caches);
  if (sections.contains(Section::Derivations)) read(Section::Derivations, program.derivations);
  if (sections.contains(Section::Strings)) read(Section::Strings, program.strings);

  migrate_format_1(program);

  std::vector<Program> levels;
  levels.push_back(std::move(program));
  if (sections.contains(Section::Levels)) {
    Reader reader(sections.at(Section::Levels));
    while (reader.next<uint8_t>() != 0) {
      transfer_level(reader, levels.emplace_back(), placements.emplace_back());
      levels.back().strings = levels.front().strings;
    }
    reader(levels.front().matrices);
  }
  place_constants(levels, std::move(placements), {file.owner, sections.at(Section::Weights)});
  return levels;
}

}  // namespace supple::vm
