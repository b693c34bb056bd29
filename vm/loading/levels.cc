#include "vm/loading/levels.h"

#include "format/processor.h"
#include "format/shapes.h"
#include "supple/error.h"
#include "supple/value.h"
#include "vm/loading/derived_constants.h"

namespace supple::vm {
namespace {

/// So a small file cannot claim much memory. One column may fill a panel of 32.
constexpr int64_t kMostGrowth = 128;

}  // namespace

size_t best_level(std::span<const Program> levels) {
  size_t level = 0;
  while (level + 1 < levels.size() && !missing_features(levels[level].features).empty()) ++level;
  return level;
}

std::shared_ptr<const std::byte> Holder::made_from(const Holder& source) const {
  const size_t size = byte_size(constant->type, constant->shape);
  const size_t source_size = byte_size(source.constant->type, source.constant->shape);
  if (size == source_size && *layout == *source.layout) return source.constant->data;
  if (size / kMostGrowth > source_size)
    throw Error("the file is damaged: a packed matrix is far larger than its source");
  const Tensor made = Tensor::empty(DType::U8, {static_cast<int64_t>(size)});
  repack({source.constant->data.get(), source_size}, *source.layout, {made.memory().get(), size},
         *layout);
  return made.memory();
}

Holder holder_of(const Program& program, const PackedMatrix& packed) {
  if (packed.constant < 0 || packed.constant >= std::ssize(program.constants) ||
      is_derived(program, packed.constant)) {
    throw Error("the file is damaged: a packed matrix has no constant");
  }
  return {&program.constants[packed.constant], &packed.layout};
}

std::map<int32_t, Holder> resident_matrices(std::span<const Program> levels) {
  std::map<int32_t, Holder> resident;
  for (const Program& level : levels) {
    for (const PackedMatrix& packed : level.matrices) {
      if (const Holder holder = holder_of(level, packed); holder.constant->data)
        resident.emplace(packed.matrix, holder);
    }
  }
  return resident;
}

void make_resident(std::span<Program> levels, size_t chosen) {
  Program& program = levels[chosen];
  std::multimap<int32_t, Constant*> elsewhere;
  std::map<int32_t, Holder> resident = resident_matrices(levels);
  for (Program& level : levels) {
    if (&level == &program) continue;
    for (const PackedMatrix& packed : level.matrices)
      elsewhere.emplace(packed.matrix, &level.constants[packed.constant]);
  }
  // One matrix at a time, so that the weights are never in memory twice.
  for (const PackedMatrix& packed : program.matrices) {
    const Holder holder = holder_of(program, packed);
    Holder& source = resident.at(packed.matrix);
    program.constants[packed.constant].data = holder.made_from(source);
    source = holder;
    for (auto [other, end] = elsewhere.equal_range(packed.matrix); other != end; ++other)
      other->second->data = nullptr;
  }
  derive_constants(program);
}

}  // namespace supple::vm
