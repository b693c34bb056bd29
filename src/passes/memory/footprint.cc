// The footprint, from an abstract run of the lowered module.
//
// The run follows both arms of each branch and the first trip of each loop. It knows which storages
// each value may keep alive, and drops values where the VM kills them, so at each allocation it
// has all the storages that may be alive. Sizes are bounded by interval arithmetic, which is tight
// because sizes grow with the dims.

#include "passes/memory/footprint.h"

#include <algorithm>
#include <iterator>
#include <set>
#include <unordered_set>
#include <utility>

#include "ir/traverse.h"
#include "passes/memory/liveness.h"
#include "shape/interval.h"

namespace supple::passes {
namespace {

using ir::Var;
using shape::Range;

/// A symbol that may be this large has no bound of its own.
constexpr int64_t kUnbounded = shape::kMaxExtent / 2;

/// Along a chain of branches, the storages that a value may keep alive add up to no more than this.
constexpr size_t kMostHeld = 128;

bool has_no_value(const Var& var) { return var->type == ir::Type(ir::TupleType{}); }

Held either_of(Held a, const Held& b) {
  a.storages.insert(b.storages.begin(), b.storages.end());
  if (a.shape.size() != b.shape.size()) a.shape.clear();
  for (size_t i = 0; i < a.shape.size(); ++i) {
    const bool is_known = a.shape[i] != ir::unknown_dim() && b.shape[i] != ir::unknown_dim();
    a.shape[i] = is_known ? max(a.shape[i], b.shape[i]) : ir::unknown_dim();
  }
  if (a.fields.size() != b.fields.size()) a.fields.clear();
  for (size_t i = 0; i < a.fields.size(); ++i) a.fields[i] = either_of(a.fields[i], b.fields[i]);
  return a;
}

class Intervals {
 public:
  Range operator()(const Dim& dim) {
    if (dim.operands().empty() && !known_.contains(dim)) return dim.range();
    if (const auto found = known_.find(dim); found != known_.end()) return found->second;
    const Range found = range_of(dim.kind(), dim.operands(), std::ref(*this));
    return known_[dim] = {std::max(found.min, dim.range().min),
                          std::min(found.max, dim.range().max)};
  }

  void set(const Dim& symbol, Range range) { known_[symbol] = range; }

 private:
  std::unordered_map<Dim, Range> known_;
};

class AbstractRun {
 public:
  AbstractRun(const ir::Module& module, const InputDims& dims) : module_(module), dims_(dims) {}

  Footprint run() {
    const ir::Function& main = module_.functions.at("main");
    entered_.insert(main.name);
    block(main.body, /*is_last=*/true);
    if (auto moments = alive_.finish()) {
      memory_.moments = std::move(*moments);
    } else {
      memory_.uncounted = "all tensors, since too many are alive together to be listed";
    }
    if (memory_.unbounded.empty()) memory_.unbounded = memory_.uncounted;
    return std::move(memory_);
  }

 private:
  Held held(const Var& var) const {
    Held result = alive_.find(var.get());
    if (is_known_tensor(var->type)) result.shape = var->tensor().shape;
    return result;
  }

  /// With `is_last`, the block's result is the model's. Nothing, if the block always fails.
  std::optional<Held> block(const ir::Block& body, bool is_last) {
    if (is_last && body.result->as<ir::Tuple>()) note_outputs(body);
    for (const Var& var : body.bindings) {
      std::optional<Held> value = binding(var, is_last && var == body.result);
      if (!value) return std::nullopt;
      if (value->storages.size() > kMostHeld && !var->type.as<ir::TupleType>()) {
        leave_out(str("the many tensors that ", origin_of(var), " may keep alive"));
        value->storages.clear();
      }
      if (!value->storages.empty() || !is_known_tensor(var->type)) {
        if (!has_no_value(var)) alive_.bind(var.get(), std::move(*value));
      }
    }
    return held(body.result);
  }

  void note_outputs(const ir::Block& body) {
    const std::unordered_set<Var> own(body.bindings.begin(), body.bindings.end());
    for (Var field : body.result->as<ir::Tuple>()->fields) {
      while (const auto* view = field->as<ir::AllocTensor>()) field = view->storage;
      if (own.contains(field)) outputs_.insert(field.get());
    }
  }

  std::optional<Held> binding(const Var& var, bool is_last) {
    if (var->as<ir::Fail>()) return std::nullopt;
    if (var->as<ir::AllocStorage>()) return allocate(var);
    if (!blocks(var->expr).empty()) return branch(var, is_last);
    if (const auto* kill = var->as<ir::Kill>()) {
      for (const Var& value : kill->values) alive_.kill(value.get());
    } else if (const auto* apply = var->as<ir::ApplyShapes>()) {
      for (const auto& output : apply->function->as<ir::ShapeFunction>()->outputs)
        define(output.symbol, output.value, intervals_(output.value));
    } else if (const auto* invoke = var->as<ir::Invoke>()) {
      if (!is_known_tensor(module_.functions.at(invoke->function).result))
        counts_[invoke->arguments.back().get()] = invoke->arguments.end()[-2]->tensor().shape[0];
    } else if (var->as<ir::MatchValues>() || var->as<ir::MatchShape>()) {
      match(var);
    } else if (const auto* call = var->as<ir::Call>();
               call && entered_.insert(call->function).second) {
      return enter(*call, is_last);
    } else if (call || var->as<ir::CallClosure>()) {
      leave_out(str("the repeated calls of ", origin_of(var)));
    } else if (const auto* builtin = var->as<ir::Builtin>()) {
      const bool is_custom = builtin->primitive == ir::Primitive::Custom;
      if (builtin->primitive == ir::Primitive::WriteCache) return Held{};  // It is an output.
      if (builtin->primitive != ir::Primitive::Rank)
        leave_out(str(is_custom ? "the results of " : "the sequence of ", origin_of(var)));
    } else if (const auto* field = var->as<ir::Field>()) {
      if (Held tuple = held(field->tuple); !tuple.fields.empty()) return tuple.fields[field->index];
    }
    return holding_operands(var);
  }

  Held holding_operands(const Var& var) const {
    Held result;
    for (const Var& operand : operands(var->expr)) {
      Held part = held(operand);
      result.storages.insert(part.storages.begin(), part.storages.end());
      if (var->as<ir::Tuple>()) result.fields.push_back(std::move(part));
    }
    return result;
  }

  void leave_out(std::string what) {
    if (memory_.uncounted.empty()) memory_.uncounted = std::move(what);
  }

  void define(const Dim& symbol, const Dim& value, Range range) {
    if (symbol == value || !defined_.emplace(symbol, value).second) return;
    memory_.definitions.push_back({symbol, value});
    intervals_.set(symbol, range);
  }

  void match(const Var& var) {
    Var value = operands(var->expr)[0];
    while (const auto* transfer = value->as<ir::Transfer>()) value = transfer->value;
    Shape most = held(value).shape;
    Shape made = var->as<ir::MatchShape>() ? var->tensor().shape : bound_symbols(var);
    if (var->as<ir::MatchValues>())
      most = counts_.contains(value.get()) ? Shape{counts_.at(value.get())} : Shape{};
    for (const Dim& symbol : bound_symbols(var)) {
      const size_t position = std::ranges::find(made, symbol) - made.begin();
      binders_.emplace(symbol, var);
      if (most.size() == made.size() && most[position] != ir::unknown_dim())
        define(symbol, most[position], {0, intervals_(most[position]).max});
    }
  }

  Held allocate(const Var& var) {
    if (outputs_.contains(var.get())) return {};
    const Dim& bytes = var->as<ir::AllocStorage>()->bytes;
    Footprint::Storage storage{var, intervals_(bytes).max};
    if (storage.most >= kUnbounded) {
      storage.most.reset();
      if (memory_.unbounded.empty()) memory_.unbounded = open_size_in(bytes);
    }
    memory_.storages.push_back(std::move(storage));
    alive_.grow();
    return {{memory_.storages.size() - 1}};
  }

  /// Names a size that `bytes` depends on, and that has no bound: the first input's, if possible.
  std::string open_size_in(const Dim& bytes) {
    std::unordered_set<Dim> open;
    std::string otherwise = "the product of the dims";
    for (Shape pending = symbols(bytes); !pending.empty();) {
      const Dim symbol = pending.back();
      pending.pop_back();
      if (intervals_(symbol).max < kUnbounded || !open.insert(symbol).second) continue;
      if (const auto value = defined_.find(symbol); value != defined_.end()) {
        std::ranges::copy(symbols(value->second), std::back_inserter(pending));
      } else if (const auto binder = binders_.find(symbol); binder != binders_.end()) {
        otherwise = "a size that the run learns at " + origin_of(binder->second);
      }
    }
    const auto is_open = [&](const InputDim& dim) { return open.contains(dim.symbol); };
    const auto dim = std::ranges::find_if(dims_, is_open);
    return dim == dims_.end() ? otherwise : dim->in_words();
  }

  std::optional<Held> branch(const Var& var, bool is_last) {
    const auto* conditional = var->as<ir::If>();
    const auto* match = var->as<ir::Match>();
    std::optional<Held> result;
    std::set<const ir::Node*> killed;  // By every arm that returns.
    const std::vector<const ir::Block*> arms = blocks(var->expr);
    for (size_t i = 0; i < arms.size(); ++i) {
      const Dim holds = conditional ? ne(conditional->condition, 0) : Dim(1);
      alive_.enter(conditional && i > 0 ? negate(holds) : holds);
      for (const Var& field : match ? match->cases[i].fields : std::vector<Var>{})
        alive_.bind(field.get(), {held(match->value).storages});
      const std::optional<Held> arm = block(*arms[i], is_last);
      std::set<const ir::Node*> gone = alive_.leave();
      if (!arm) continue;
      if (result) std::erase_if(gone, [&](const ir::Node* node) { return !killed.contains(node); });
      killed = std::move(gone);
      result = result ? either_of(*result, *arm) : arm;
    }
    for (const ir::Node* value : killed) alive_.kill(value);
    return result;
  }

  std::optional<Held> enter(const ir::Call& call, bool is_last) {
    const ir::Function& callee = module_.functions.at(call.function);
    for (size_t i = 0; i < call.dims.size(); ++i)
      define(callee.dims[i], call.dims[i], intervals_(call.dims[i]));
    alive_.enter(1);
    for (size_t i = 0; i < call.arguments.size(); ++i)
      alive_.bind(callee.parameters[i].get(), held(call.arguments[i]));
    std::optional<Held> result = block(callee.body, is_last);
    alive_.leave();
    return result;
  }

  const ir::Module& module_;
  const InputDims& dims_;
  Footprint memory_;
  Intervals intervals_;
  LiveStorages alive_;
  shape::Substitution defined_;
  std::unordered_map<Dim, Var> binders_;
  std::unordered_map<const ir::Node*, Dim> counts_;  ///< The bound of each kernel's true length.
  std::unordered_set<const ir::Node*> outputs_;
  std::unordered_set<std::string> entered_;
};

}  // namespace

Footprint find_footprint(const ir::Module& module, const InputDims& dims) {
  return AbstractRun(module, dims).run();
}

}  // namespace supple::passes
