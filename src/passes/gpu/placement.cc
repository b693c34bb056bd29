// Chooses which kernel calls run on the device.
//
// All do that have a schedule there, except those that would only make the host wait: calls on
// small tensors, which depend on no result of the device, and whose result the host needs, for a
// size, for a branch or for a kernel without a schedule. A counter or a flag is treated as if the
// host needed it, since copying it costs no more than a launch. So is a small tensor that is made
// from what the host has computed, such as the positions of the tokens that are no padding.
//
// Both questions are reachability in one graph, which has a cell for each value and an edge for
// each way in which its elements can reach another: through kernels, branches, calls and
// structures. A tuple has a cell for each field, so that a loop's counter is told from its state;
// any other structure has one. Only speed depends on the answers, since a transfer looks where its
// tensor is.

#include "passes/gpu/placement.h"

#include <algorithm>
#include <deque>
#include <iterator>
#include <unordered_map>
#include <utility>

#include "ir/traverse.h"
#include "passes/rewrite.h"

namespace supple::passes {
namespace {

constexpr int64_t kFewElements = 256;

/// How many of the dims of `type` only the run knows.
int64_t open_dims(const ir::Type& type) {
  if (!is_known_tensor(type)) return 0;
  return std::ranges::count_if(type.as<ir::TensorType>()->shape,
                               [](const Dim& d) { return !d.constant(); });
}

/// A few elements, perhaps for each token of a batch.
bool is_small(const ir::Type& type) {
  if (!is_known_tensor(type)) return true;
  Dim fixed = 1;
  for (const Dim& dim : type.as<ir::TensorType>()->shape)
    fixed = fixed * dim.constant().value_or(1);
  return fixed.range().max <= kFewElements && open_dims(type) <= 2;
}

/// Whether a tensor from the caller or the host is the model's data, however small, and not its
/// ids, masks or lengths.
bool is_data(const ir::Type& type) {
  return open_dims(type) > 0 && is_float(type.as<ir::TensorType>()->dtype);
}

bool is_contraction(const ir::Stage& stage) {
  return ops::op_of(stage.anchor).fusion == ops::Fusion::Contraction;
}

bool is_counter(const ir::Type& type) {
  const auto* tensor = type.as<ir::TensorType>();
  return tensor && !is_float(tensor->dtype) && tensor->shape.empty();
}

struct Cell {
  enum class Maker : uint8_t { None, Host, Either, Device };

  std::vector<Cell*> fields, sources, users;
  Maker maker = Maker::None;  ///< Where the kernel that computes it can run.
  bool is_data = false;       ///< By its type.
  bool expands = false;       ///< Whether that kernel may give far more than it reads.
  bool follows_device = false, follows_host = false, host_reads = false, device_reads = false;

  bool runs_on_device() const {
    const bool suits_host = host_reads || (follows_host && !expands);
    return maker != Maker::None && maker != Maker::Host && (follows_device || !suits_host);
  }
  bool runs_on_host() const { return maker != Maker::None && !runs_on_device(); }
};

/// Sets `mark` on `seeds` and on what they reach by `edges`, going on from those that `passes`.
void spread(std::vector<Cell*> seeds, bool Cell::* mark, std::vector<Cell*> Cell::* edges,
            const std::function<bool(const Cell&)>& passes) {
  while (!seeds.empty()) {
    Cell& cell = *seeds.back();
    seeds.pop_back();
    if (std::exchange(cell.*mark, true) || !passes(cell)) continue;
    seeds.insert(seeds.end(), (cell.*edges).begin(), (cell.*edges).end());
  }
}

class Graph {
 public:
  Graph(const ir::Module& module, const std::function<bool(const ir::Function&)>& has_schedule)
      : module_(module) {
    for (const auto& [name, function] : module.functions) {
      if (function.is_kernel && has_schedule(function)) scheduled_.insert(name);
    }
    for (const auto& [name, function] : module.functions) {
      if (function.is_kernel) continue;
      for_each_binding(function.body, [&](const Var& var) { add(var); });
    }
  }

  Placement solve() {
    using Maker = Cell::Maker;
    const auto stays_on_device = [](const Cell& cell) { return cell.maker != Maker::Host; };
    std::vector<Cell*> large = data_, read_on_device;
    for (Cell& cell : cells_) {
      if (cell.maker == Maker::Device) large.push_back(&cell);
      if (cell.maker != Maker::Host) continue;
      std::ranges::copy(cell.sources, back_inserter(read_on_host_));
      if (cell.is_data) std::ranges::copy(cell.users, back_inserter(large));
    }
    spread(large, &Cell::follows_device, &Cell::users, stays_on_device);
    spread(read_on_host_, &Cell::host_reads, &Cell::sources,
           [](const Cell& cell) { return cell.maker == Maker::None || !cell.follows_device; });
    spread(cells_that(&Cell::runs_on_host), &Cell::follows_host, &Cell::users,
           [](const Cell& cell) { return !cell.runs_on_device(); });
    // What also reads a small result of the device would have to wait for it.
    spread(cells_that(&Cell::runs_on_device), &Cell::follows_device, &Cell::users, stays_on_device);
    for (const Cell& cell : cells_) {
      if (cell.runs_on_device()) std::ranges::copy(cell.sources, back_inserter(read_on_device));
    }
    spread(read_on_device, &Cell::device_reads, &Cell::sources,
           [](const Cell& cell) { return cell.maker == Maker::None; });

    Placement placement;
    for (const auto& [node, cell] : of_value_) {
      if (cell->runs_on_device()) placement.on_device.insert(node);
      if (cell->device_reads && !cell->host_reads) placement.wanted_on_device.insert(node);
    }
    return placement;
  }

 private:
  std::vector<Cell*> cells_that(bool (Cell::*test)() const) {
    std::vector<Cell*> found;
    for (Cell& cell : cells_) {
      if ((cell.*test)()) found.push_back(&cell);
    }
    return found;
  }

  Cell* make(const ir::Type& type) {
    Cell& cell = cells_.emplace_back();
    if (const auto* tuple = type.as<ir::TupleType>()) {
      for (const ir::Type& field : tuple->fields) cell.fields.push_back(make(field));
    }
    return &cell;
  }

  Cell* cell(const Var& var) {
    Cell*& found = of_value_[var.get()];
    return found ? found : found = make(var->type);
  }

  static void link(Cell* from, Cell* to) {
    from->users.push_back(to);
    to->sources.push_back(from);
  }

  static void flow(Cell* from, Cell* to) {
    if (from->fields.empty() && to->fields.empty()) link(from, to);
    for (size_t i = 0; i < std::max(from->fields.size(), to->fields.size()); ++i)
      flow(field(from, i), field(to, i));
  }

  static Cell* field(Cell* whole, size_t i) {
    return i < whole->fields.size() ? whole->fields[i] : whole;
  }

  void add(const Var& var) {
    Cell* const result = cell(var);
    const std::vector<Var> used = operands(var->expr);
    for (const ir::Block* arm : blocks(var->expr)) flow(cell(arm->result), result);
    if (var->as<ir::MatchShape>() && is_data(var->type)) data_.push_back(result);
    if (const auto* call = var->as<ir::Call>()) return add_call(var, *call);
    if (is_cache_write(var)) return add_cache_write(var, used[1], used[2]);
    if (const auto* closure = var->as<ir::Closure>()) {
      enter(module_.functions.at(closure->function), used, result);
    } else if (const auto* match = var->as<ir::Match>()) {
      for (const ir::Case& arm : match->cases) {
        for (const Var& bound : arm.fields) flow(cell(match->value), cell(bound));
      }
    } else if (const auto* part = var->as<ir::Field>()) {
      flow(field(cell(part->tuple), part->index), result);
    } else if (var->as<ir::MatchValues>() || is_custom_call(var)) {
      for (const Var& operand : used) read_on_host_.push_back(cell(operand));
    } else if (!only_measures(var)) {
      for (size_t i = 0; i < used.size(); ++i) {
        flow(cell(used[i]), var->as<ir::Tuple>()                  ? field(result, i)
                            : var->as<ir::CallClosure>() && i > 0 ? closure_arguments_
                                                                  : result);
      }
    }
  }

  static bool only_measures(const Var& var) {
    const auto* builtin = var->as<ir::Builtin>();
    return builtin && (builtin->primitive == ir::Primitive::SequenceLength ||
                       builtin->primitive == ir::Primitive::Rank);
  }

  /// `arguments` are the last ones. Any call of a closure may supply the others.
  void enter(const ir::Function& callee, const std::vector<Var>& arguments, Cell* result) {
    const size_t open = callee.parameters.size() - arguments.size();
    for (size_t i = 0; i < callee.parameters.size(); ++i)
      flow(i < open ? closure_arguments_ : cell(arguments[i - open]), cell(callee.parameters[i]));
    flow(cell(callee.body.result), result);
  }

  void add_call(const Var& var, const ir::Call& call) {
    const ir::Function& callee = module_.functions.at(call.function);
    if (!callee.is_kernel) return enter(callee, call.arguments, cell(var));
    bool is_light = is_small(var->type);
    int64_t most_open = 0;
    for (const Var& argument : call.arguments) {
      flow(cell(argument), cell(var));
      is_light = is_light && is_small(argument->type);
      most_open = std::max(most_open, open_dims(argument->type));
    }
    // A product's work grows faster than its tensors do.
    if (most_open > 0 && std::ranges::any_of(callee.stages, is_contraction)) is_light = false;
    cell(var)->is_data = is_data(var->type);
    cell(var)->expands = open_dims(var->type) > std::max<int64_t>(most_open, 1);
    if (is_counter(var->type)) read_on_host_.push_back(cell(var));
    cell(var)->maker = !scheduled_.contains(call.function) ? Cell::Maker::Host
                       : is_light                          ? Cell::Maker::Either
                                                           : Cell::Maker::Device;
  }

  /// It is placed as a kernel is that makes the cache from the new positions.
  void add_cache_write(const Var& var, const Var& fresh, const Var& starts) {
    Cell* const write = cell(var);
    link(cell(fresh), write);
    for (Cell* result : write->fields) link(write, result);
    read_on_host_.push_back(cell(starts));
    const ir::Type& present = var->type.as<ir::TupleType>()->fields.back();
    write->maker =
        is_small(present) && !is_data(present) ? Cell::Maker::Either : Cell::Maker::Device;
  }

  const ir::Module& module_;
  std::unordered_set<std::string> scheduled_;
  std::deque<Cell> cells_;
  Cell* closure_arguments_ = &cells_.emplace_back();
  std::unordered_map<const ir::Node*, Cell*> of_value_;
  std::vector<Cell*> data_, read_on_host_;
};

}  // namespace

bool is_custom_call(const Var& var) {
  const auto* builtin = var->as<ir::Builtin>();
  return builtin && builtin->primitive == ir::Primitive::Custom;
}

bool is_cache_write(const Var& var) {
  const auto* builtin = var->as<ir::Builtin>();
  return builtin && builtin->primitive == ir::Primitive::WriteCache;
}

Placement choose_places(const ir::Module& module,
                        const std::function<bool(const ir::Function&)>& has_schedule) {
  return Graph(module, has_schedule).solve();
}

}  // namespace supple::passes
