// Loads an executable. One that passes the verifier must print, decode and save.

#include "supple/executable.h"

#include <algorithm>
#include <cstdlib>
#include <random>

#include "libfuzzer.h"
#include "supple/error.h"
#include "supple/value.h"
#include "vm/loading/levels.h"
#include "vm/loading/output_allocations.h"
#include "vm/loading/program_file.h"
#include "vm/loading/verify.h"

using namespace supple;

int LLVMFuzzerTestOneInput(const uint8_t* data, size_t size) {
  const Tensor aligned = Tensor::empty(DType::U8, {static_cast<int64_t>(size)});
  std::copy_n(data, size, aligned.data<uint8_t>());
  std::vector<vm::Program> levels;
  try {
    levels = vm::load_levels({aligned.memory(), {aligned.data<char>(), size}});
    for (size_t level = 0; level < levels.size(); ++level) {
      vm::make_resident(levels, level);
      vm::verify(levels[level]);
    }
    vm::save_levels(levels, [](auto) {});
  } catch (const Error&) {
    return 0;
  }
  for (const vm::Program& level : levels) vm::find_output_allocations(level);
  const auto loaded = vm::make_executable(std::move(levels));
  if (Executable::from_bytes(loaded->to_bytes())->disassemble() != loaded->disassemble()) {
    std::abort();
  }
  return 0;
}

/// Mostly changes one section and writes new checksums, without which little would get past them.
size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t most, unsigned seed) try {
  using vm::Section;
  std::minstd_rand random(seed);
  if (random() % 16 == 0) return LLVMFuzzerMutate(data, size, most);

  vm::SectionPieces sections;
  for (const auto& [kind, bytes] : vm::read_sections(fuzz::as_text(data, size))) {
    // The loader does not look into these.
    const bool is_opaque = kind == Section::Library || kind == Section::Report;
    sections[kind] = {is_opaque ? bytes.substr(0, 1) : bytes};
  }
  const auto drawn = static_cast<Section>(1 + random() % static_cast<uint32_t>(Section::Levels));
  std::vector<std::string_view>& pieces = sections[random() % 3 == 0 ? Section::Functions : drawn];
  // Fields have fixed widths, so a change in place gets furthest.
  const std::string changed =
      fuzz::mutated(pieces.empty() ? "" : std::string(pieces.front()), random() % 2 * 64);
  pieces = {changed};

  std::string file;
  vm::write_sections(sections, [&](auto all) {
    for (const std::string_view piece : all) file += piece;
  });
  return file.copy(reinterpret_cast<char*>(data), most);
} catch (const Error&) {
  return LLVMFuzzerMutate(data, size, most);
}
