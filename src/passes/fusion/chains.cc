// Decides which kernels become the links of one chain, whose values stay in the cache.
//
// A link computes an image from the rows around each of its own in the image before, which nothing
// else reads. Two are joined if either does so little for each element that memory would set its
// pace, and if their weights leave room in the cache.
#include "passes/fusion/chains.h"

#include <algorithm>
#include <unordered_set>

#include "ir/traverse.h"
#include "ops/windows.h"
#include "passes/fusion/stages.h"
#include "passes/values.h"

namespace supple::passes {
namespace {

using ops::Fusion;
using ops::op_of;
using Kind = ir::Stage::Kind;

constexpr size_t kMostLinks = 8;

/// A group that could be a link.
struct Link {
  Var anchor;
  Kind kind;
  Var source = {};  ///< The image that it reads only through its window, if any.
  int64_t weight_bytes = 0;
  bool may_continue = true;
  bool has_winograd = false;

  bool is_light() const { return kind != Kind::Gemm && kind != Kind::Conv; }
};

bool may_fail(const Var& var) {
  return !op_of(var).failure.empty() && !(as_op(var, ops::kDiv) && is_float(var->tensor().dtype));
}

/// The value outside `members` that `var` comes from element for element, if there is one path to
/// it and nothing else in `members` reads it.
Var source_of(Var var, const std::vector<Var>& members) {
  const auto is_member = [&](const Var& one) { return std::ranges::count(members, one) > 0; };
  const auto readers = [&](const Var& one) {
    return std::ranges::count_if(members, [&](const Var& member) {
      return std::ranges::count(operands(member->expr), one) > 0;
    });
  };
  for (; readers(var) == 1; var = ops::operand(var, 0)) {
    if (!is_member(var)) return var;
    if (op_of(var).fusion != Fusion::Elementwise ||
        ops::operand(var, 0)->tensor().shape != var->tensor().shape)
      break;
  }
  return nullptr;
}

std::optional<Link> as_link(const Group& group) {
  const std::vector<Var>& members = group.members;
  if (members.empty() || group.scores || std::ranges::any_of(members, may_fail))
    return std::nullopt;
  const Var& root = members.back();
  const std::vector<ir::Stage> stages = plan_stages(members, nullptr);
  const Var& anchor = stages[0].anchor;
  const Shape& shape = anchor->tensor().shape;
  if (stages.size() > 1 || shape.size() < 3) return std::nullopt;
  Link link{anchor, stages[0].kind};
  if (link.kind == Kind::Map) {
    // With three axes, both changes of layout are one. It ends a chain if it can.
    if (changes_layout(root, false)) link.source = source_of(ops::operand(root, 0), members);
    link.may_continue = changes_layout(root, true);
    return link.source || link.may_continue ? std::optional(link) : std::nullopt;
  }
  const auto packing = ops::packing_of(anchor);
  if (!packing && link.kind != Kind::Depthwise && link.kind != Kind::Pool) return std::nullopt;
  if (link.kind == Kind::Gemm && ops::operand(anchor, 1)->tensor().shape.size() > 3)
    return std::nullopt;
  link.may_continue = !as_op(root, ops::kInsert);
  const Var& value = link.may_continue ? root : ops::operand(root, 1);
  const bool moves =
      link.may_continue && root != anchor && op_of(root).fusion != Fusion::Elementwise;
  if (moves || value->tensor().shape != shape) return std::nullopt;
  link.source = source_of(ops::operand(anchor, 0), members);
  if (!packing) return link;
  link.has_winograd = packing->has_winograd;
  const Var& weights =
      ops::operand(anchor, packing->position(ops::Packing::Extra::WinogradPanels).value_or(1));
  const auto bytes = byte_size(weights->tensor()).constant();
  if (!bytes || (link.has_winograd && !packing->has_winograd_panels)) return std::nullopt;
  link.weight_bytes = *bytes;
  return link;
}

bool gains(const Link& before, const Link& after, int64_t cache) {
  // Winograd's algorithm fills the cache itself, so only an image that a pool shrinks is worth it.
  if (before.has_winograd) return after.kind == Kind::Pool && before.weight_bytes <= 2 * cache;
  // Two products are joined only if both are shallow, and take an image's many pixels.
  const bool is_image = before.anchor->tensor().shape.size() > 3;
  const int64_t most = before.is_light() || after.is_light() ? cache / 4 : is_image ? cache / 8 : 0;
  return !after.has_winograd && std::max(before.weight_bytes, after.weight_bytes) <= most &&
         (before.kind != Kind::Map || after.kind != Kind::Map);
}

}  // namespace

void join_chains(const ir::Block& block, const target::Target& target, Groups& groups) {
  ir::ValueMap<Var, int> readers;  // Groups, and whatever else uses a value.
  ++readers[block.result];
  for (const Var& var : block.bindings) {
    const auto group = groups.find(var.get());
    if (group == groups.end() && var->as<ir::Apply>()) continue;
    const bool is_kernel = group != groups.end() && !group->second.members.empty();
    for (const Var& used : is_kernel ? std::vector<Var>{} : free_vars(var)) ++readers[used];
    std::unordered_set<Var> read;
    for (const Var& member : is_kernel ? group->second.members : std::vector<Var>{})
      for (const Var& used : operands(member->expr)) read.insert(used);
    for (const Var& used : read) ++readers[used];
  }

  ir::ValueMap<Var, Link> open;  // The last link of each chain that may go on, by its value.
  for (const Var& var : block.bindings) {
    std::optional<Link> link =
        groups.contains(var.get()) ? as_link(groups.at(var.get())) : std::nullopt;
    if (!link) continue;
    const auto before = link->source ? open.find(link->source) : open.end();
    if (before != open.end() && readers[link->source] == 1 &&
        gains(before->second, *link, target.l2_bytes)) {
      Group joined = groups.at(link->source.get());
      const std::vector<Var>& own = groups.at(var.get()).members;
      if (joined.links.size() + 1 < kMostLinks &&
          std::ranges::find_first_of(own, joined.members) == own.end()) {
        joined.links.push_back(std::ssize(joined.members));
        joined.members.insert(joined.members.end(), own.begin(), own.end());
        groups.erase(link->source.get());
        groups[var.get()] = std::move(joined);
        if (link->kind == Kind::Map) continue;
      }
    }
    if (link->may_continue) open.emplace(var, *link);
  }
}

}  // namespace supple::passes
