// Decides which operators share a kernel.
//
// Walking a block backwards, an operator joins the kernel of its users if that repeats no work.
// For this, each member carries how it is reached from the kernel's result (`Reach`) and which part
// of the schedule evaluates it (`Zone`). A kernel holds at most one contraction with its epilogue,
// or else any number of reductions. The exception is a product whose left operand is made row by
// row from another product: those fuse into attention, whatever lies between them.

#include "passes/fusion/groups.h"

#include <algorithm>
#include <map>
#include <ranges>

#include "ir/traverse.h"
#include "ir/value_map.h"
#include "ops/windows.h"
#include "passes/fusion/stages.h"

namespace supple::passes {
namespace {

using ops::Fusion;
using ops::op_of;

/// Kernels stay small enough to compile quickly and to keep their values in registers.
constexpr size_t kMaxMembers = 96;
/// Each run-time broadcast adds to the address of all that lies behind it, which LLVM pays for.
constexpr int kMaxOpenBroadcasts = 16;
/// The most that an operator may cost if a kernel evaluates it more than once an element.
constexpr int kMaxRepeatedCost = 2;
constexpr int64_t kWidestVector = 16;

enum class Reach : uint8_t {
  Aligned,  ///< Element for element with the result, along the same last axis.
  Row,      ///< Each row, or its one element, belongs to one row of the result.
  Once,     ///< Each element about once.
  Many,
};

enum class Zone : uint8_t {
  Body,     ///< The kernel's own loop, or a contraction's epilogue.
  Operand,  ///< Packing an operand of a contraction.
  Scores,   ///< The rows between the two products of an attention.
};

struct Placement {
  size_t group;
  Reach reach;
  Zone zone;
  bool is_forked = false;  ///< It is evaluated at several different positions for one result.
};

/// A group that is still growing, so its members are last first.
struct OpenGroup : Group {
  int open_broadcasts = 0;
  bool has_contraction = false;
  bool has_reduction = false;
};

const ir::Apply& apply_of(const Var& var) { return std::get<ir::Apply>(var->expr); }
bool is_op(const Var& var, ops::AnyOp op) { return as_op(var, op) != nullptr; }
Reach at_best(Reach reach, Reach limit) { return std::max(reach, limit); }

/// Whether each result of `var` combines one row of its operand, and so belongs to that row.
bool reduces_one_row(const Var& var) {
  return stage_kind(var) == ir::Stage::Kind::Rows && ops::kReduce.of(var).axes.size() == 1;
}

/// Whether `var` only widens 8-bit or 16-bit numbers, with at most a zero point and a scale. That
/// is repeated wherever it is needed, so that the narrow tensor is the one in memory.
bool only_widens(const Var& var, int steps = 3) {
  if (!var->as<ir::Apply>() || steps == 0) return false;
  const std::vector<Var>& operands = apply_of(var).operands;
  if (is_op(var, ops::kSub) || is_op(var, ops::kMul)) {
    return scalar_value(operands[1]) && only_widens(operands[0], steps - 1);
  }
  if (!is_op(var, ops::kCast) || var->tensor().dtype != DType::F32) return false;
  const DType from = operands[0]->tensor().dtype;
  return from == DType::U8 || from == DType::I8 || is_half(from);
}

/// Whether `var` is a cheap formula of tensors that each lack one of its last two axes, or that are
/// positions: a mask. Each attention evaluates it itself, and so sees what it compares.
bool is_mask_formula(const Var& var, int steps = 4) {
  const Shape& shape = var->tensor().shape;
  const bool is_logic = ops::is_any_of(
      var, {ops::kLess, ops::kLessEqual, ops::kAnd, ops::kOr, ops::kNot, ops::kWhere});
  if (steps == 0 || !is_logic || shape.size() < 2 || shape.back() == Dim(1)) return false;
  return std::ranges::all_of(apply_of(var).operands, [&](const Var& operand) {
    const Shape& own = operand->tensor().shape;
    const bool is_narrower = own.size() < 2
                                 ? shape.end()[-2] != Dim(1) || product(own) == Dim(1)
                                 : own.back() == Dim(1) || own.end()[-2] != shape.end()[-2];
    return is_narrower || is_op(operand, ops::kIota) || is_mask_formula(operand, steps - 1);
  });
}

class Grouper {
 public:
  Grouper(const ir::Block& block, const ir::Facts& facts, bool merge)
      : facts_(facts), merge_(merge) {
    stored_.insert(block.result.get());
    for (const Var& var : block.bindings) {
      if (const auto* apply = var->as<ir::Apply>()) {
        for (size_t i = 0; i < apply->operands.size(); ++i) {
          users_[apply->operands[i].get()].emplace_back(var, i);
        }
      } else {
        for (const Var& used : free_vars(var)) stored_.insert(used.get());
      }
    }
    for (const Var& var : block.bindings) {
      if (var->as<ir::Apply>()) trace_source(var);
    }
    for (const Var& var : block.bindings | std::views::reverse) {
      if (var->as<ir::Apply>()) place(var);
    }
  }

  Groups finish() {
    for (Group& group : groups_) {
      std::ranges::reverse(group.members);
      result_.emplace(group.members.back().get(), group);
    }
    return std::move(result_);
  }

 private:
  Shape shape_of(const Var& var) const {
    Shape shape = var->tensor().shape;
    for (Dim& dim : shape) dim = facts_.simplify(dim);
    return shape;
  }

  Dim last_dim(const Var& var) const {
    const Shape& shape = var->tensor().shape;
    return shape.empty() ? Dim(1) : facts_.simplify(shape.back());
  }

  /// Whether `var` takes statistics from a tensor that is in memory anyway, since they are its own
  /// and span more than a row.
  bool only_centers(const Var& var) const {
    if (!is_op(var, ops::kSub) || shape_of(ops::operand(var, 1)) == shape_of(var)) return false;
    const Var& x = ops::operand(var, 0);
    const auto is_statistic = [](const auto& use) {
      return is_op(use.first, ops::kReduce) && !reduces_one_row(use.first);
    };
    return users_.at(x.get()).size() == 1 ? is_op(x, ops::kSub) && only_centers(x)
                                          : std::ranges::any_of(users_.at(x.get()), is_statistic);
  }

  bool is_repeated(const Var& var) const {
    return is_free(var) || only_widens(var) || only_centers(var);
  }

  /// Whether only the run knows if `var` repeats an operand along some axis.
  bool has_open_broadcast(const Var& var) const {
    if (op_of(var).fusion != Fusion::Elementwise) return false;
    const Shape to = shape_of(var);
    return std::ranges::any_of(apply_of(var).operands, [&](const Var& operand) {
      const Shape from = shape_of(operand);
      const auto is_settled = [](const Dim& a, const Dim& b) { return a == b || a.constant(); };
      return !std::ranges::equal(from, std::span(to).last(from.size()), is_settled);
    });
  }

  /// How `user`, reached element for element, reaches `operand` without moving anything.
  Reach in_place_reach(const Var& user, const Var& operand) const {
    if (is_op(user, ops::kReshape))
      return last_dim(user) == last_dim(operand) ? Reach::Aligned : Reach::Once;
    if (is_op(user, ops::kReduce)) return reduces_one_row(user) ? Reach::Row : Reach::Once;
    if (op_of(user).fusion != Fusion::Elementwise) return Reach::Once;
    const Shape to = shape_of(user);
    Shape from = shape_of(operand);
    from.insert(from.begin(), to.size() - from.size(), 1);
    if (from == to) return Reach::Aligned;
    for (size_t i = 0; i + 1 < to.size(); ++i) {
      if (from[i] == Dim(1) && to[i] != Dim(1)) return Reach::Many;
    }
    return Reach::Row;
  }

  /// The worst of that over all the users of `var`.
  Reach widest_reach(const Var& var) {
    if (widest_reaches_.contains(var.get())) return widest_reaches_.at(var.get());
    Reach widest = Reach::Aligned;
    for (const auto& [user, i] : users_[var.get()])
      widest = at_best(widest, in_place_reach(user, var));
    return widest_reaches_[var.get()] = widest;
  }

  /// Notes the contraction or reduction whose kernel could also compute `var`.
  void trace_source(const Var& var) {
    for (const Var& operand : apply_of(var).operands) {
      const auto source = sources_.find(operand.get());
      if (source == sources_.end() || stored_.contains(operand.get())) continue;
      const Reach reach = widest_reach(operand);
      if (reach > Reach::Row) continue;
      Source next = source->second;
      next.is_epilogue = next.is_epilogue && reach == Reach::Aligned;
      next.is_reduced = next.is_reduced || is_op(var, ops::kReduce);
      if (is_op(var, ops::kReshape)) next.is_scores = false;
      Source& known = sources_.emplace(var.get(), next).first.value();
      known = {known.is_epilogue || next.is_epilogue, known.is_reduced || next.is_reduced,
               known.is_scores || next.is_scores};
    }
    if (op_of(var).fusion == Fusion::Contraction) {
      sources_[var.get()] = {true, false,
                             is_op(var, ops::kMatmul) && var->tensor().shape.size() > 2};
    } else if (reduces_one_row(var)) {
      sources_[var.get()].is_reduced = true;
    }
  }

  /// Reading through a reshape needs a division for every lane if it merges short last axes.
  bool is_transparent(const Var& reshape) const {
    const Var& operand = apply_of(reshape).operands[0];
    const Dim from = last_dim(operand);
    const Dim to = last_dim(reshape);
    return from == Dim(1) || to == Dim(1) || exact_quotient(from, to) ||
           (from.constant() && *from.constant() % kWidestVector == 0);
  }

  /// Where operand `i` would be evaluated, given that `user` is at `at`. Nothing if it must be
  /// read from memory.
  std::optional<Placement> follow(const Var& user, size_t i, Placement at) const {
    const Var& operand = apply_of(user).operands[i];
    const bool is_root = groups_[at.group].members[0] == user;
    switch (op_of(user).fusion) {
      case Fusion::Opaque:
      case Fusion::Window:
        return std::nullopt;
      case Fusion::Contraction: {
        if (is_op(user, ops::kConv) && i == 0 && only_widens(operand)) {
          return Placement{at.group, Reach::Many, Zone::Operand};
        }
        if (ops::is_convolution(user) || (i > 0 && !is_op(user, ops::kMatmul))) return std::nullopt;
        // A micro-kernel's rows would be gathered, where a kernel of its own transposes in tiles.
        if (const auto packing = ops::packing_of(user);
            packing && packing->kernel && is_op(operand, ops::kTranspose) && !is_free(operand))
          return std::nullopt;
        const auto source = sources_.find(operand.get());
        const bool attends = i == 0 && at.zone == Zone::Body && is_op(user, ops::kMatmul) &&
                             apply_of(user).operands[1]->tensor().shape.size() > 2 &&
                             source != sources_.end() && source->second.is_scores &&
                             source->second.is_reduced;
        return attends ? Placement{at.group, Reach::Row, Zone::Scores}
                       : Placement{at.group, Reach::Once, Zone::Operand};
      }
      default:
        break;
    }
    if (is_op(user, ops::kInsert)) return i == 1 ? std::optional(at) : std::nullopt;
    // A schedule applies a last transpose to the address that it stores to.
    if (is_root && is_op(user, ops::kTranspose) && is_free(user)) return at;
    if (is_op(user, ops::kReshape)) {
      if (!is_transparent(user)) return std::nullopt;
      if (at.zone == Zone::Scores) at.reach = at_best(at.reach, Reach::Once);
    }
    const bool is_table = is_op(user, ops::kGather) && i == 0;
    const bool is_index = is_op(user, ops::kGather) && i > 0;
    const bool is_shared = is_index && product(shape_of(operand)) != product(shape_of(user));
    at.reach =
        at_best(at.reach, is_table || is_shared ? Reach::Many : in_place_reach(user, operand));
    return at;
  }

  /// Whether `var` is a transpose that a contraction can apply as it stores, at no cost.
  bool places_product(const Var& var) const {
    if (!is_op(var, ops::kTranspose)) return false;
    const ir::Node* operand = apply_of(var).operands[0].get();
    const auto source = sources_.find(operand);
    return source != sources_.end() && source->second.is_epilogue && !stored_.contains(operand) &&
           users_.at(operand).size() == 1;
  }

  /// Whether `group` reads all the operands of `var` anyway, as a norm does what it squares. Those
  /// are then stored, so `var` cannot ride along with them.
  bool shares_operands(const Var& var, size_t group) const {
    const std::vector<Var>& members = groups_[group].members;
    return groups_[group].has_reduction && !groups_[group].has_contraction &&
           std::ranges::all_of(apply_of(var).operands, [&](const Var& operand) {
             return std::ranges::any_of(members, [&](const Var& member) {
               return std::ranges::count(apply_of(member).operands, operand) > 0;
             });
           });
  }

  bool admits(const Var& var, const Placement& at) const {
    const OpenGroup& group = groups_[at.group];
    const ops::Definition& op = op_of(var);
    if (!op.is_pure || op.fusion == Fusion::Opaque) return false;
    if (group.members.size() >= kMaxMembers) return false;
    if (group.open_broadcasts >= kMaxOpenBroadcasts && has_open_broadcast(var)) return false;
    if (is_repeated(var)) return !places_product(var);
    if (at.zone == Zone::Scores && is_mask_formula(var)) return true;
    if (at.is_forked) return false;

    const bool takes_contraction = at.zone == Zone::Body && at.reach == Reach::Aligned &&
                                   !group.has_contraction && !group.has_reduction;
    const bool in_rows =
        at.reach <= Reach::Row &&
        (at.zone == Zone::Scores || (at.zone == Zone::Body && !group.has_contraction));
    if (op.fusion == Fusion::Contraction) {
      return takes_contraction ||
             (at.zone == Zone::Scores && in_rows && !group.scores && is_op(var, ops::kMatmul));
    }
    if (reduces_one_row(var)) return in_rows;
    if (op.fusion == Fusion::Reduction || op.fusion == Fusion::Window) {
      const bool is_across_rows = last_dim(var) == last_dim(apply_of(var).operands[0]);
      return takes_contraction && is_across_rows;
    }
    // What could ride along in its producer's kernel does so, unless that kernel is this one.
    if (const auto source = sources_.find(var.get()); source != sources_.end()) {
      if (source->second.is_epilogue && !takes_contraction && !shares_operands(var, at.group) &&
          !(at.zone == Zone::Scores && source->second.is_scores)) {
        return false;
      }
      if (source->second.is_reduced && !in_rows) return false;
    }
    if (at.reach == Reach::Many) {
      return op.cost <= kMaxRepeatedCost && !is_op(var, ops::kTranspose) &&
             !is_op(var, ops::kConcat) &&
             std::ranges::all_of(apply_of(var).operands, [](const Var& operand) {
               return operand->as<ir::Apply>() ? apply_of(operand).operands.empty()
                                               : operand->tensor().shape.empty();
             });
    }
    return at.zone != Zone::Operand || op.cost <= 4 * kMaxRepeatedCost;
  }

  void join(const Var& var, const Placement& at) {
    OpenGroup& group = groups_[at.group];
    group.members.push_back(var);
    if (has_open_broadcast(var)) ++group.open_broadcasts;
    const Fusion fusion = op_of(var).fusion;
    if (fusion == Fusion::Contraction && at.zone == Zone::Scores) group.scores = var;
    group.has_contraction |= fusion == Fusion::Contraction && at.zone == Zone::Body;
    group.has_reduction |= fusion == Fusion::Reduction || fusion == Fusion::Window;
    placements_[var.get()].push_back(at);
  }

  void place(const Var& var) {
    bool is_stored = stored_.contains(var.get()) || !merge_;
    std::map<size_t, Placement> wanted;  // By their groups.
    for (const auto& [user, i] : users_[var.get()]) {
      if (result_.contains(user.get())) is_stored = true;
      // A square reads its operand at one position.
      if (i == 1 && is_op(user, ops::kMul) && ops::operand(user, 0) == var) continue;
      for (const Placement& from : placements_[user.get()]) {
        const auto at = merge_ ? follow(user, i, from) : std::nullopt;
        if (!at) {
          is_stored = true;
          continue;
        }
        const auto [entry, is_new] = wanted.emplace(at->group, *at);
        if (is_new) continue;
        Placement& same = entry->second;
        same.reach = at_best(same.reach, at->reach);
        same.is_forked |= at->is_forked || same.zone != at->zone || same.reach > Reach::Row;
      }
    }

    const auto is_admitted = [&](const Placement& at) { return admits(var, at); };
    const auto in_scores = [](const auto& entry) { return entry.second.zone == Zone::Scores; };
    const bool is_mask = std::ranges::all_of(wanted, in_scores) && is_mask_formula(var);
    if (!is_repeated(var) && !is_mask && (is_stored || wanted.size() != 1)) wanted.clear();
    is_stored = is_stored || wanted.empty() ||
                !std::ranges::all_of(wanted | std::views::values, is_admitted);
    const bool is_view = is_op(var, ops::kReshape) || is_op(var, ops::kEmpty);
    for (const Placement& at : wanted | std::views::values) {
      // Once it is in memory anyway, reading it there keeps its producer to one kernel.
      if (is_admitted(at) && (!is_stored || apply_of(var).operands.empty())) join(var, at);
    }
    if (is_stored && is_view) {
      result_.emplace(var.get(), Group{});
    } else if (is_stored) {
      groups_.emplace_back();
      join(var, {groups_.size() - 1, Reach::Aligned, Zone::Body});
    }
  }

  /// What lies behind a value, along a path that keeps rows together.
  struct Source {
    bool is_epilogue = false;  ///< A contraction, element for element.
    bool is_reduced = false;   ///< A reduction of rows.
    bool is_scores = false;    ///< A batched product of two computed tensors.
  };

  const ir::Facts& facts_;
  bool merge_;
  ir::ValueSet<const ir::Node*> stored_;
  ir::ValueMap<const ir::Node*, std::vector<std::pair<Var, size_t>>> users_;
  ir::ValueMap<const ir::Node*, Reach> widest_reaches_;
  ir::ValueMap<const ir::Node*, Source> sources_;
  ir::ValueMap<const ir::Node*, std::vector<Placement>> placements_;
  std::vector<OpenGroup> groups_;
  Groups result_;  ///< Until `finish`, only the views.
};

}  // namespace

Groups find_groups(const ir::Block& block, const ir::Facts& facts, bool merge) {
  return Grouper(block, facts, merge).finish();
}

}  // namespace supple::passes
