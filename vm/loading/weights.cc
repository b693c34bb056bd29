#include "vm/loading/weights.h"

#include <map>
#include <set>
#include <utility>

#include "format/shapes.h"
#include "supple/error.h"
#include "vm/loading/derived_constants.h"
#include "vm/loading/levels.h"
#include "vm/loading/sections.h"
#include "vm/memory/system_memory.h"

namespace supple::vm {
namespace {

struct Role {
  bool is_stored = true;
  const PackedMatrix* packed = nullptr;
};

/// For each constant of `level`. `seen` has the matrices of the levels before, and gets its own.
std::vector<Role> roles_of(const Program& level, std::set<int32_t>& seen) {
  std::vector<Role> roles(level.constants.size());
  for (size_t number = 0; number < roles.size(); ++number)
    roles[number].is_stored = !is_derived(level, number);
  for (const PackedMatrix& packed : level.matrices) {
    Role& role = roles[holder_of(level, packed).constant - level.constants.data()];
    if (role.packed) throw Error("the file is damaged: a constant holds two packed matrices");
    role = {seen.insert(packed.matrix).second, &packed};
  }
  return roles;
}

}  // namespace

StoredWeights store_weights(std::span<const Program> levels) {
  StoredWeights stored;
  const std::map<int32_t, Holder> resident = resident_matrices(levels);
  std::map<std::pair<const std::byte*, int64_t>, uint64_t> offsets;  // Of what levels may share.
  std::set<int32_t> seen;
  uint64_t end = 0;
  for (const Program& level : levels) {
    std::vector<Placement>& placements = stored.placements.emplace_back();
    for (const auto [is_stored, packed] : roles_of(level, seen)) {
      const Constant& constant = level.constants[placements.size()];
      uint64_t& offset = placements.emplace_back(constant.type, constant.shape, end).offset;
      const int64_t size = is_stored ? byte_size(constant.type, constant.shape) : 0;
      if (size == 0) continue;
      if (!packed)
        offset = offsets.emplace(std::pair(constant.data.get(), size), end).first->second;
      if (offset != end) continue;
      stored.owners.push_back(packed
                                  ? holder_of(level, *packed).made_from(resident.at(packed->matrix))
                                  : constant.data);
      stored.pieces.emplace_back(reinterpret_cast<const char*>(stored.owners.back().get()), size);
      stored.pieces.push_back(zeros(round_up(size, kAlignment) - size));
      end += round_up(size, kAlignment);
    }
  }
  stored.pieces.push_back(zeros(kPadding));
  return stored;
}

void place_constants(std::span<Program> levels, std::vector<std::vector<Placement>> placements,
                     const FileContent& weights) {
  std::set<int32_t> seen;
  for (size_t number = 0; number < levels.size(); ++number) {
    Program& level = levels[number];
    for (Placement& placement : placements[number])
      level.constants.push_back({placement.type, std::move(placement.shape), nullptr});
    const std::vector<Role> roles = roles_of(level, seen);
    for (size_t i = 0; i < roles.size(); ++i) {
      if (!roles[i].is_stored) continue;
      Constant& constant = level.constants[i];
      const int64_t size = byte_size(constant.type, constant.shape);
      const uint64_t offset = placements[number][i].offset;
      if (offset > weights.bytes.size() ||
          std::cmp_greater(size + kPadding, weights.bytes.size() - offset)) {
        throw Error("the file is damaged: a constant lies outside the weights");
      }
      const auto* data = reinterpret_cast<const std::byte*>(weights.bytes.data() + offset);
      // A matrix that has been repacked gives its memory back, though the rest of the file stays.
      const auto discard = [owner = weights.owner, size](const std::byte* start) {
        discard_pages(start, size);
      };
      using Data = std::shared_ptr<const std::byte>;
      constant.data = roles[i].packed ? Data(data, discard) : Data(weights.owner, data);
    }
  }
}

}  // namespace supple::vm
