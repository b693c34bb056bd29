#include "driver/report/flow.h"

#include <algorithm>
#include <ranges>
#include <unordered_set>

#include "ir/traverse.h"
#include "ops/definition.h"

namespace supple::report {
namespace {

const char* kind_of(const ir::Builtin& builtin) {
  if (builtin.primitive == ir::Primitive::WriteCache) return "cache";
  return builtin.primitive == ir::Primitive::Custom ? "custom" : "sequence";
}

using ir::Var;

constexpr size_t kMostNodesBetween = 12;
/// A model whose weights are inputs has thousands, and a list for each value would fill the memory.
constexpr size_t kMostInputs = 16;

/// Where a value comes from.
struct Source {
  std::set<size_t> steps;
  std::set<size_t> inputs;  ///< Those on whose values it depends.

  void add(const Source& other) {
    steps.insert(other.steps.begin(), other.steps.end());
    inputs.insert(other.inputs.begin(), other.inputs.end());
    while (inputs.size() > kMostInputs) inputs.erase(*inputs.rbegin());
  }
};

void add_new(ir::Origins& all, const ir::Origins& more) {
  for (const std::string& origin : more) {
    if (!origin.empty() && std::ranges::count(all, origin) == 0) all.push_back(origin);
  }
}

/// Whether calls from `name` can go round in a circle. `path` holds its callers.
bool repeats(const ir::Module& module, const std::string& name, std::vector<std::string> path) {
  if (std::ranges::count(path, name) > 0) return true;
  path.push_back(name);
  bool found = false;
  ir::for_each_binding(module.functions.at(name).body, [&](const Var& var) {
    const auto* call = var->as<ir::Call>();
    found = found || (call && repeats(module, call->function, path));
  });
  return found;
}

/// The length of `axis` of `value` in each arm of the branch that gives it. None if any is unknown.
Shape choices_for(const Var& value, size_t axis) {
  const auto* field = value->as<ir::Field>();
  Shape choices;
  for (const ir::Block* arm : blocks((field ? field->tuple : value)->expr)) {
    const ir::Type& whole = arm->result->type;
    const auto* tuple = whole.as<ir::TupleType>();
    const ir::Type& type = field && tuple ? tuple->fields[field->index] : whole;
    if (type.as<ir::NeverType>()) continue;
    const auto* tensor = type.as<ir::TensorType>();
    if (!value->type.as<ir::TensorType>() || !tensor || tensor->shape[axis] == ir::unknown_dim())
      return {};
    choices.push_back(tensor->shape[axis]);
  }
  return choices;
}

class Tracer {
 public:
  explicit Tracer(const ir::Module& module) : module_(module) {}

  Flow trace(const ir::Function& entry) {
    entry_ = &entry;
    entered_.insert(entry.name);
    for (size_t i = 0; i < entry.parameters.size(); ++i) {
      const Var& parameter = entry.parameters[i];
      sources_[parameter.get()] = {
          {add({.kind = "input", .name = module_.inputs[i].name, .type = parameter->type})}, {i}};
    }
    block(entry.body);
    const auto* tuple = entry.body.result->as<ir::Tuple>();
    const auto* types = entry.body.result->type.as<ir::TupleType>();
    for (size_t i = 0; i < module_.outputs.size(); ++i) {
      add({.kind = "output",
           .name = module_.outputs[i].name,
           .reads = source_of(tuple ? tuple->fields[i] : entry.body.result).steps,
           .type = types ? types->fields[i] : entry.body.result->type});
    }
    forget_unused_values();
    return std::move(flow_);
  }

 private:
  /// A run reads a whole list, also where the compiler knows some of its elements.
  void forget_unused_values() {
    std::unordered_set<Dim> unused;
    std::erase_if(flow_.learned, [&](const Learned& each) {
      return each.source == "values" && !used_.contains(each.symbol) &&
             unused.insert(each.symbol).second;
    });
    for (Wait& each : flow_.waits)
      std::erase_if(each.symbols, [&](const Dim& symbol) { return unused.contains(symbol); });
  }

  Source source_of(const Var& var) const {
    const auto found = sources_.find(var.get());
    return found == sources_.end() ? Source{} : found->second;
  }

  /// Of the operands of `var`, and of the sizes that it reads.
  Source sources_of_parts(const Var& var) const {
    Source all;
    for (const Var& operand : operands(var->expr)) all.add(source_of(operand));
    for (const Dim& dim : used_dims(var->expr)) {
      for (const Dim& symbol : symbols(dim)) {
        if (const auto found = learned_.find(symbol); found != learned_.end())
          all.add({{}, flow_.learned[found->second].inputs});
      }
    }
    return all;
  }

  void note_uses(const Shape& dims) {
    for (const Dim& dim : dims) {
      for (const Dim& symbol : symbols(dim)) used_.insert(symbol);
    }
  }

  size_t add(Step step) {
    step.depth = static_cast<int>(within_.size());
    if (step.type) note_uses(dims_of(*step.type));
    flow_.steps.push_back(std::move(step));
    return flow_.steps.size() - 1;
  }

  /// Makes `var` a step that reads `from`.
  Source step_for(const Var& var, Step step, const Source& from) {
    step.reads = from.steps;
    add_new(step.nodes, var->origins);
    return {{add(std::move(step))}, from.inputs};
  }

  Source block(const ir::Block& body) {
    for (const Var& var : body.bindings) sources_[var.get()] = binding(var);
    return source_of(body.result);
  }

  Source inner_block(const Var& holder, const ir::Block& body) {
    within_.push_back(origin_of(holder));
    Source result = block(body);
    within_.pop_back();
    return result;
  }

  Source binding(const Var& var) {
    note_uses(used_dims(var->expr));
    if (var->as<ir::Require>()) {
      if (!within_.empty()) flow_.checks.push_back({var, within_.back()});
      return {};
    }
    Source from = sources_of_parts(var);
    if (const auto* call = var->as<ir::Call>()) return enter(var, call->function, from);
    if (const auto* made = var->as<ir::Closure>()) return enter(var, made->function, from);
    if (!blocks(var->expr).empty()) return branch(var, from);
    if (var->as<ir::MatchShape>()) return match_shape(var, from);
    if (const auto* match = var->as<ir::MatchValues>()) {
      for (const Dim& symbol : match->symbols) {
        Learned& learned = learn(symbol, "values", var, from);
        const bool is_near = !learned.through.empty() || !is_computed(from);
        if (is_near && from.inputs.size() == 1) learned.only_input = *from.inputs.begin();
      }
      return wait(var, from);
    }
    if (const auto* transfer = var->as<ir::Transfer>()) {
      if (transfer->value->as<ir::Constant>()) return from;
      const char* name = transfer->to_device ? "to the device" : "to the host";
      return step_for(var, {.kind = "copy", .name = name, .type = var->type}, from);
    }
    if (const auto* builtin = var->as<ir::Builtin>(); builtin && !from.steps.empty()) {
      return step_for(var, {.kind = kind_of(*builtin), .type = var->type}, from);
    }
    if (var->as<ir::CallClosure>()) return step_for(var, {.kind = "call", .type = var->type}, from);
    if (var->as<ir::Fail>()) return step_for(var, {.kind = "fail"}, from);
    return from;
  }

  Source enter(const Var& var, const std::string& name, const Source& from) {
    const ir::Function& callee = module_.functions.at(name);
    if (callee.is_kernel) {
      note_indices(callee, *var->as<ir::Call>());
      return step_for(var, {.kind = "kernel", .name = name, .type = var->type, .kernel = &callee},
                      from);
    }
    const bool is_loop = repeats(module_, name, {});
    if (!entered_.insert(name).second)
      return step_for(var, {.kind = is_loop ? "repeat" : "call", .name = name}, from);

    // Each trip mixes the carried values, so all of them count as coming from all arguments.
    const Source start = step_for(var, {.kind = is_loop ? "loop" : "call", .name = name}, from);
    for (const Var& parameter : callee.parameters) sources_[parameter.get()] = start;
    const Shape supplied = used_dims(var->expr);
    loops_ += is_loop ? 1 : 0;
    for (size_t i = 0; i < supplied.size(); ++i) {
      if (supplied[i] != callee.dims[i]) learn(callee.dims[i], is_loop ? "loop" : "shape", var, {});
    }
    Source result = inner_block(var, callee.body);
    loops_ -= is_loop ? 1 : 0;
    return step_for(var, {.kind = "end", .name = is_loop ? "loop" : "call"}, result);
  }

  void note_indices(const ir::Function& kernel, const ir::Call& call) {
    std::unordered_map<Var, Source> inside;
    for (size_t i = 0; i < call.arguments.size(); ++i)
      inside[kernel.parameters[i]].inputs = source_of(call.arguments[i]).inputs;
    for (const Var& var : kernel.body.bindings) {
      const auto& apply = *var->as<ir::Apply>();
      Source all;
      for (const Var& operand : apply.operands) all.add(inside[operand]);
      inside[var] = std::move(all);
      const ops::Axes follows = ops::follows_of(var);
      auto index = apply.operands.end() - std::ranges::count(follows, -1);
      for (size_t axis = 0; axis < follows.size(); ++axis) {
        if (follows[axis] != -1) continue;
        // A model's own indices are signed. The others come from lookups, which take any value.
        const Var& positions = *index++;
        const std::set<size_t>& inputs = inside[positions].inputs;
        if (inputs.size() != 1 || is_unsigned(positions->tensor().dtype)) continue;
        const Shape indexed = dims_of(instantiate(apply.operands[0]->type, kernel, call.dims));
        flow_.indices.push_back({*inputs.begin(), indexed[axis]});
      }
    }
  }

  Source branch(const Var& var, const Source& from) {
    const auto* conditional = var->as<ir::If>();
    const auto* match = var->as<ir::Match>();
    Source result{{}, from.inputs};
    const std::vector<const ir::Block*> arms = blocks(var->expr);
    for (size_t i = 0; i < arms.size(); ++i) {
      Step step{.kind = match ? "case" : i == 0 ? "if" : "else"};
      if (conditional && i == 0) step.condition = conditional->condition;
      const Source start = step_for(var, std::move(step), from);
      for (const Var& field : match ? match->cases[i].fields : std::vector<Var>{})
        sources_[field.get()] = start;
      result.add(inner_block(var, *arms[i]));
    }
    return step_for(var, {.kind = "end", .name = "branch"}, result);
  }

  Source match_shape(const Var& var, const Source& from) {
    Var value = var->as<ir::MatchShape>()->value;
    const bool is_input = std::ranges::count(entry_->parameters, value) > 0;
    if (is_input && value->type.as<ir::TensorType>()) {
      flow_.steps[*from.steps.begin()].type = var->type;
      return from;
    }
    while (value->as<ir::Field>() || value->as<ir::Transfer>()) value = operands(value->expr)[0];
    const auto* call = value->as<ir::Call>();
    const ir::Function* callee = call ? &module_.functions.at(call->function) : nullptr;
    if (callee && callee->is_kernel) return match_bounded(var, *callee, *call, from);

    const char* source = "shape";
    if (const auto* builtin = value->as<ir::Builtin>()) {
      // The room of a cache is the VM's own business.
      if (builtin->primitive == ir::Primitive::WriteCache) return from;
      source = kind_of(*builtin);
    }
    if (!blocks(value->expr).empty()) source = "branch";
    if (callee ? repeats(module_, callee->name, {}) : value->as<ir::Parameter>() && loops_ > 0)
      source = "loop";
    const Shape& shape = var->tensor().shape;
    for (const Dim& symbol : bound_symbols(var)) {
      const size_t axis = std::ranges::find(shape, symbol) - shape.begin();
      learn(symbol, source, var, {}).choices = choices_for(var->as<ir::MatchShape>()->value, axis);
    }
    return from;
  }

  Source match_bounded(const Var& var, const ir::Function& kernel, const ir::Call& call,
                       const Source& from) {
    const ops::Use use = ops::use_of(kernel.body.result);
    const ir::Operator& op = *kernel.body.result->as<ir::Apply>()->op;
    const ir::Type most = op.shape_function(use.operands, use.attributes).result;
    for (const Dim& symbol : bound_symbols(var)) {
      learn(symbol, "upper_bound", var, from).bound =
          dims_of(instantiate(most, kernel, call.dims))[0];
    }
    flow_.steps[*from.steps.begin()].type = var->type;
    return wait(var, from);
  }

  bool is_computed(const Source& from) const {
    return std::ranges::any_of(from.steps,
                               [&](size_t step) { return flow_.steps[step].kind != "input"; });
  }

  Source wait(const Var& var, const Source& from) {
    if (is_computed(from))
      flow_.waits.push_back({origin_of(var), bound_symbols(var), loops_ > 0, *from.steps.rbegin()});
    return from;
  }

  Learned& learn(const Dim& symbol, const std::string& source, const Var& var, const Source& from) {
    const auto [entry, is_new] = learned_.emplace(symbol, flow_.learned.size());
    if (is_new) {
      flow_.learned.push_back({.symbol = symbol,
                               .source = source,
                               .node = origin_of(var),
                               .inputs = from.inputs,
                               .through = nodes_behind(from),
                               .within = within_.empty() ? "" : within_.back()});
    }
    return flow_.learned[entry->second];
  }

  /// All the nodes that `from` is computed by, or none if they are many.
  ir::Origins nodes_behind(const Source& from) const {
    std::set<size_t> pending = from.steps;
    std::vector<size_t> found;
    while (!pending.empty() && found.size() <= kMostNodesBetween) {
      found.push_back(pending.extract(*pending.rbegin()).value());
      pending.insert(flow_.steps[found.back()].reads.begin(),
                     flow_.steps[found.back()].reads.end());
    }
    ir::Origins nodes;
    for (const size_t step : found | std::views::reverse) add_new(nodes, flow_.steps[step].nodes);
    return pending.empty() && nodes.size() <= kMostNodesBetween ? nodes : ir::Origins{};
  }

  const ir::Module& module_;
  const ir::Function* entry_ = nullptr;
  Flow flow_;
  std::unordered_map<const ir::Node*, Source> sources_;
  std::unordered_map<Dim, size_t> learned_;
  std::unordered_set<Dim> used_;
  std::unordered_set<std::string> entered_;
  std::vector<std::string> within_;
  int loops_ = 0;
};

}  // namespace

Flow trace_flow(const ir::Module& module, const ir::Function& entry) {
  return Tracer(module).trace(entry);
}

}  // namespace supple::report
