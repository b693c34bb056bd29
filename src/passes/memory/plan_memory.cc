// Symbolic memory planning.
//
// The storages that are born and die within one region are packed into one arena. Symbolic sizes
// cannot always be ordered, so they are packed at typical dims, which only settles which of two
// storages that are alive together lies below the other. At run time, a storage starts at the `max`
// of the ends of those below it. So the guess decides how tight the plan is, never whether it is
// right. The host and the device each have their own arenas.
//
// A storage keeps to itself if anything but a kernel or `match_values` sees it, since it may then
// outlive the region: results, loop-carried values, and whatever a branch uses. In `main`, those
// that are no outputs join the arena and keep it alive, if little is allocated after it: they then
// lie where earlier storages have died.

#include <algorithm>
#include <cmath>
#include <functional>
#include <map>
#include <numeric>
#include <unordered_set>

#include "ir/copy.h"
#include "ir/traverse.h"
#include "ir/value_map.h"
#include "passes/passes.h"
#include "passes/rewrite.h"

namespace supple::passes {
namespace {

constexpr int64_t kAlignment = 64;
constexpr size_t kLongestMax = 8;
/// Planning takes time for each pair that is alive together. Storages beyond these stay outside.
constexpr size_t kMostAlive = 96;

/// Guesses a size, with the first axis of an image or a sequence short and any other dim long.
class Typical {
 public:
  explicit Typical(const ir::Module& module) {
    for (const Var& var : module.functions.at("main").body.bindings) {
      const auto* match = var->as<ir::MatchShape>();
      if (!match || !match->value->as<ir::Parameter>() || var->tensor().shape.size() < 3) continue;
      batches_.insert(var->tensor().shape[0]);
    }
  }

  double operator()(const Dim& bytes) const {
    const auto value = [&](const Dim& symbol) {
      return std::clamp<int64_t>(batches_.contains(symbol) ? 2 : 256, symbol.range().min,
                                 symbol.range().max);
    };
    return std::max(static_cast<double>(evaluate(bytes, value)), 1.0);
  }

 private:
  std::unordered_set<Dim> batches_;
};

struct Lifetime {
  Var storage;
  size_t region;
  size_t first;
  size_t last;
  bool is_local = true;
  bool is_output = false;

  const Dim& bytes() const { return std::get<ir::AllocStorage>(storage->expr).bytes; }
  bool on_device() const { return std::get<ir::AllocStorage>(storage->expr).on_device; }
  bool overlaps(const Lifetime& other) const { return first <= other.last && other.first <= last; }
};

std::vector<Lifetime> lifetimes_in(const ir::Block& block) {
  std::vector<Lifetime> lifetimes;
  ir::ValueMap<const ir::Node*, size_t> owner;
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
      lifetimes[index].is_output |= var == block.result && var->as<ir::Tuple>();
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
    lifetimes[found->second].is_output = true;
  }
  return lifetimes;
}

/// Lets the storages that outlive their region join its arena, where that lowers the peak.
void keep_survivors(const Typical& typical_bytes, const ir::Block& block,
                    std::vector<Lifetime>& lifetimes) {
  std::vector<double> allocated{0};  // In each region, its branches included.
  for (const Var& var : block.bindings) {
    ir::for_each_binding({{var}, var}, [&](const Var& inner) {
      if (const auto* storage = inner->as<ir::AllocStorage>())
        allocated.back() += typical_bytes(storage->bytes);
      if (inner->as<ir::Call>() || inner->as<ir::CallClosure>()) allocated.back() = HUGE_VAL;
    });
    if (ends_region(var)) allocated.push_back(0);
  }
  std::vector<double> surviving(allocated.size());
  for (const Lifetime& life : lifetimes) {
    if (!life.is_local && !life.is_output) surviving[life.region] += typical_bytes(life.bytes());
  }
  std::vector<double> later(allocated.size());
  std::exclusive_scan(allocated.rbegin(), allocated.rend(), later.rbegin(), 0.0);
  for (Lifetime& life : lifetimes) {
    if (life.is_local || life.is_output || later[life.region] >= surviving[life.region] ||
        allocated[life.region] == HUGE_VAL)
      continue;
    life.is_local = true;
    life.last = block.bindings.size();
  }
}

/// A storage of an arena, as it lies at typical dims.
struct Member {
  const Lifetime* life;
  double bytes;
  double offset = -1;
  std::vector<const Member*> rivals = {};  ///< Those that are alive at the same time.
  Dim end = 0;                             ///< At any dims.
};

std::vector<Member> members_of(const Typical& typical_bytes,
                               const std::vector<const Lifetime*>& lifetimes) {
  std::vector<Member> members;
  members.reserve(lifetimes.size());
  std::vector<Member*> alive;
  for (const Lifetime* life : lifetimes) {
    std::erase_if(alive, [&](const Member* other) { return other->life->last < life->first; });
    if (alive.size() == kMostAlive) continue;
    Member& member = members.emplace_back(Member{life, typical_bytes(life->bytes())});
    for (Member* other : alive) {
      other->rivals.push_back(&member);
      member.rivals.push_back(other);
    }
    alive.push_back(&member);
  }
  return members;
}

std::pair<double, const Member*> place_of(const Member* member) { return {member->offset, member}; }

/// Gives each member, largest first, the lowest gap among its rivals. Returns them lowest first.
std::vector<Member*> pack(std::vector<Member>& members) {
  std::vector<Member*> order;
  for (Member& member : members) order.push_back(&member);
  std::ranges::sort(order, {}, [](Member* each) { return std::pair(-each->bytes, each); });
  for (Member* member : order) {
    std::ranges::sort(member->rivals, {}, place_of);
    double offset = 0;
    for (const Member* rival : member->rivals) {
      if (rival->offset >= offset + member->bytes) break;
      if (rival->offset >= 0) offset = std::max(offset, rival->offset + rival->bytes);
    }
    member->offset = offset;
  }
  std::ranges::sort(order, {}, place_of);
  return order;
}

/// The rivals that `member` may lie directly on. One that lies below another of them ends lower.
std::vector<const Member*> supports_of(Member& member) {
  std::ranges::sort(member.rivals, std::greater(), place_of);
  std::vector<const Member*> supports;
  for (const Member* rival : member.rivals) {
    const auto covers = [&](const Member* above) { return above->life->overlaps(*rival->life); };
    if (place_of(rival) < place_of(&member) && std::ranges::none_of(supports, covers))
      supports.push_back(rival);
  }
  return supports;
}

/// Where a storage lies in the arena that replaces it.
struct Place {
  Var offsets;  ///< The shape function that lays out the arena.
  Var arena;
  Dim offset;
};
using Places = ir::ValueMap<const ir::Node*, Place>;

void plan_region(const Typical& typical, const std::vector<const Lifetime*>& lifetimes,
                 Places& places) {
  // Each offset gets a name, or its formula would hold those of all the members below it.
  ir::ShapeFunction offsets{ir::ShapeKind::DataIndependent};
  shape::Substitution names;
  const auto named = [&](const Dim& value) {
    if (value.constant() || value.is_symbol()) return value;
    const auto [entry, is_new] = names.emplace(value, Dim::symbol("offset", {0, INT64_MAX}));
    if (is_new) offsets.outputs.push_back({entry->second, value});
    return entry->second;
  };
  const auto highest = [&](const std::vector<const Member*>& some) {
    Dim top = 0;
    std::unordered_set<Dim> seen;
    for (const Member* member : some) {
      if (!seen.insert(member->end).second) continue;
      top = max(top, member->end);
      if (top.operands().size() > kLongestMax) top = named(top);
    }
    return named(top);
  };

  std::vector<Member> members = members_of(typical, lifetimes);
  std::vector<std::pair<Var, Dim>> placed;
  std::vector<const Member*> all;
  for (Member* member : pack(members)) {
    const Dim offset = highest(supports_of(*member));
    member->end = named(offset + round_up(member->life->bytes(), kAlignment));
    placed.emplace_back(member->life->storage, offset);
    all.push_back(member);
  }
  const Var& largest = std::ranges::max_element(members, {}, &Member::bytes)->life->storage;
  const ir::AllocStorage whole{highest(all), lifetimes[0]->on_device()};
  const Var arena = ir::make_var(ir::StorageType{}, whole, largest->origins, "arena");
  const Var function = ir::make_var(ir::ShapeFunctionType{}, std::move(offsets), {}, "offsets");
  for (const auto& [storage, offset] : placed) {
    places.emplace(storage.get(), Place{function, arena, offset});
  }
}

ir::Block plan_block(const Typical& typical, const ir::Block& old, ir::Copier& copier,
                     bool is_main = false) {
  std::vector<Lifetime> lifetimes = lifetimes_in(old);
  if (is_main) keep_survivors(typical, old, lifetimes);
  std::map<std::pair<size_t, bool>, std::vector<const Lifetime*>> regions;
  for (const Lifetime& lifetime : lifetimes) {
    if (lifetime.is_local) regions[{lifetime.region, lifetime.on_device()}].push_back(&lifetime);
  }
  Places places;
  for (const auto& [region, members] : regions) {
    if (members.size() > 1) plan_region(typical, members, places);
  }

  ir::Block made;
  ir::ValueSet<Var> open_arenas;
  for (const Var& var : old.bindings) {
    const auto* tensor = var->as<ir::AllocTensor>();
    const auto place = places.find(tensor ? tensor->storage.get() : var.get());
    if (place == places.end()) {
      made.bindings.push_back(copier.copy(
          var, [&](const ir::Block& inner) { return plan_block(typical, inner, copier); }));
    } else if (tensor) {
      const ir::AllocTensor moved{place->second.arena, place->second.offset + tensor->offset};
      made.bindings.push_back(copier.values[var.get()] =
                                  ir::make_var(var->type, moved, var->origins));
    } else if (open_arenas.insert(place->second.arena).second) {
      const Var& offsets = place->second.offsets;
      made.bindings.insert(
          made.bindings.end(),
          {offsets, ir::make_var(ir::TupleType{}, ir::ApplyShapes{offsets}), place->second.arena});
    }
  }
  made.result = copier.lookup(old.result);
  return made;
}

}  // namespace

ir::Module plan_memory(const ir::Module& module) {
  const Typical typical(module);
  return map_bodies(module, [&](const ir::Block& body) {
    ir::Copier copier{.replaces = true};
    return plan_block(typical, body, copier,
                      body.result == module.functions.at("main").body.result);
  });
}

}  // namespace supple::passes
