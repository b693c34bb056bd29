// Symbolic memory planning.
//
// The storages that are born and die within one region are packed into one arena. Symbolic sizes
// cannot always be ordered, so the arena is a row of slots, each as large as the `max` of its
// members, whose lifetimes do not overlap. Members are dealt largest first, by their size at
// typical dims; that guess decides only how tight the plan is, never whether it is right.
//
// A storage keeps to itself if anything but a kernel or `match_values` sees it, since it may then
// outlive the region: results, loop-carried values, and whatever a branch uses.

#include <algorithm>
#include <map>

#include "ir/copy.h"
#include "ir/traverse.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace supple::passes {
namespace {

constexpr int64_t kAlignment = 64;
constexpr int64_t kTypicalDim = 256;

struct Lifetime {
  Var storage;
  size_t region;
  size_t first;
  size_t last;
  bool is_local = true;

  const Dim& bytes() const { return std::get<ir::AllocStorage>(storage->expr).bytes; }
};

std::vector<Lifetime> lifetimes_in(const ir::Block& block) {
  std::vector<Lifetime> lifetimes;
  std::unordered_map<const ir::Node*, size_t> owner;
  size_t region = 0;
  for (size_t i = 0; i < block.bindings.size(); ++i) {
    const Var& var = block.bindings[i];
    const bool is_view = var->as<ir::AllocTensor>() != nullptr;
    const bool only_borrows = is_view || var->as<ir::Invoke>() || var->as<ir::MatchValues>();
    for (const Var& used : free_vars(var)) {
      const auto found = owner.find(used.get());
      if (found == owner.end()) continue;
      const size_t index = found->second;
      lifetimes[index].last = i;
      lifetimes[index].is_local &= only_borrows && lifetimes[index].region == region;
      if (is_view) owner.emplace(var.get(), index);
    }
    if (var->as<ir::AllocStorage>()) {
      owner.emplace(var.get(), lifetimes.size());
      lifetimes.push_back({var, region, i, i});
    }
    if (ends_region(var)) ++region;
  }
  if (const auto found = owner.find(block.result.get()); found != owner.end()) {
    lifetimes[found->second].is_local = false;
  }
  return lifetimes;
}

struct Slot {
  std::map<size_t, const Lifetime*> members;  ///< By their first use.

  bool is_free_during(const Lifetime& other) const {
    const auto after = members.upper_bound(other.last);
    return after == members.begin() || std::prev(after)->second->last < other.first;
  }
};

/// Where a storage lies in the arena that replaces it.
struct Place {
  Var arena;
  Dim offset;
};
using Places = std::unordered_map<const ir::Node*, Place>;

void plan_region(const std::vector<const Lifetime*>& members, Places& places) {
  std::vector<std::pair<int64_t, const Lifetime*>> by_size;
  by_size.reserve(members.size());
  for (const Lifetime* member : members) {
    by_size.emplace_back(evaluate(member->bytes(), [](const Dim&) { return kTypicalDim; }), member);
  }
  std::ranges::stable_sort(by_size, std::greater{}, [](const auto& entry) { return entry.first; });
  std::vector<Slot> slots;
  for (const auto& entry : by_size) {
    const Lifetime& member = *entry.second;
    const auto fits = [&](const Slot& slot) { return slot.is_free_during(member); };
    const auto found = std::ranges::find_if(slots, fits);
    (found == slots.end() ? slots.emplace_back() : *found).members.emplace(member.first, &member);
  }

  Shape offsets{0};
  for (const Slot& slot : slots) {
    Dim bytes = 0;
    for (const auto& [first, member] : slot.members) bytes = max(bytes, member->bytes());
    offsets.push_back(offsets.back() + round_up(bytes, kAlignment));
  }
  const Var arena = ir::make_var(ir::StorageType{}, ir::AllocStorage{offsets.back()},
                                 by_size[0].second->storage->origins, "arena");
  for (size_t i = 0; i < slots.size(); ++i) {
    for (const auto& [first, member] : slots[i].members) {
      places.emplace(member->storage.get(), Place{arena, offsets[i]});
    }
  }
}

ir::Block plan_block(const ir::Block& old, ir::Copier& copier) {
  const std::vector<Lifetime> lifetimes = lifetimes_in(old);
  std::map<size_t, std::vector<const Lifetime*>> regions;
  for (const Lifetime& lifetime : lifetimes) {
    if (lifetime.is_local) regions[lifetime.region].push_back(&lifetime);
  }
  Places places;
  for (const auto& [region, members] : regions) {
    if (members.size() > 1) plan_region(members, places);
  }

  ir::Block made;
  Var open_arena;
  for (const Var& var : old.bindings) {
    const auto* tensor = var->as<ir::AllocTensor>();
    const auto place = places.find(tensor ? tensor->storage.get() : var.get());
    if (place == places.end()) {
      made.bindings.push_back(
          copier.copy(var, [&](const ir::Block& inner) { return plan_block(inner, copier); }));
    } else if (tensor) {
      const ir::AllocTensor moved{place->second.arena, place->second.offset + tensor->offset};
      made.bindings.push_back(copier.values[var.get()] =
                                  ir::make_var(var->type, moved, var->origins));
    } else if (place->second.arena != open_arena) {
      made.bindings.push_back(open_arena = place->second.arena);
    }
  }
  made.result = copier.lookup(old.result);
  return made;
}

}  // namespace

ir::Module plan_memory(const ir::Module& module) {
  return map_bodies(module, [](const ir::Block& body) {
    ir::Copier copier;
    return plan_block(body, copier);
  });
}

}  // namespace supple::passes
