// Saved executables hold this JSON, so its fields are append-only.

#include "driver/report/report.h"

#include <algorithm>
#include <nlohmann/json.hpp>
#include <ranges>
#include <unordered_set>

#include "driver/report/alike.h"
#include "driver/report/flow.h"
#include "driver/report/formulas.h"
#include "driver/report/names.h"
#include "driver/report/own_sizes.h"
#include "format/shapes.h"
#include "ir/traverse.h"

namespace supple::report {
namespace {

using Json = nlohmann::ordered_json;
using passes::Allowed;
using passes::Condition;
using passes::Footprint;
using passes::SizeRule;
using NamedSize = std::pair<Dim, std::string>;

constexpr int kFormat = 1;
/// A check that all sizes from 1 to this pass matters only for empty or enormous tensors.
constexpr int64_t kLargestOrdinarySize = int64_t{1} << 20;

Shape symbols_of(const passes::InputDims& dims) {
  Shape all;
  for (const passes::InputDim& dim : dims) all.push_back(dim.symbol);
  return all;
}

void add_new(Json& list, const std::string& item) {
  if (!item.empty() && std::ranges::count(list, Json(item)) == 0) list.push_back(item);
}

/// The checks of one node follow each other.
void add_node(Json& nodes, const ir::Var& check) {
  const std::string node = origin_of(check);
  if (!node.empty() && (nodes.empty() || nodes.back() != node)) nodes.push_back(node);
}

class Writer {
 public:
  explicit Writer(const Findings& findings)
      : findings_(findings),
        module_(findings.fused),
        flow_(trace_flow(module_, module_.functions.at(findings.entry))),
        conditions_(passes::conditions_of(module_.functions.at(findings.entry))),
        groups_(group_dims(findings.dims, conditions_)),
        own_(flow_, findings.remarks.results, symbols_of(findings.dims), merged_symbols(groups_),
             conditions_),
        formulas_(std::ref(own_)) {
    for (Condition& each : conditions_) each.holds = own_(each.holds);
    rules_ = find_rules(conditions_);
    for (const SizeRule& rule : rules_.sizes) rule_of_[rule.symbol] = &rule;
  }

  Json write(const CompileOptions& options, const vm::Program& program) {
    // Names go to the dims first, and short abbreviations to what is read first.
    Json report = {{"format", kFormat}, {"target", options.target}, {"dims", dims()}};
    for (const auto& [size, name] : declared_sizes()) formulas_.abbreviate(size, name);
    report["inputs"] = ports("input", program.signature.inputs);
    report["outputs"] = ports("output", program.signature.outputs);
    for (size_t i = 0; i < flow_.learned.size(); ++i)
      add_formulas(flow_.learned[i], report["dims"][groups_.size() + i]);
    report["constraints"] = constraints();
    report["waits"] = waits();
    report["graph"] = graph();
    report["memory"] = memory(program);
    report["padding"] = nullptr;
    report["caches"] = Json::array();
    if (const std::string& obstacle = findings_.padding.obstacle; findings_.padding.has_attention)
      report["padding"] = {{"skipped", obstacle.empty()}, {"obstacle", obstacle}};
    for (const vm::Cache& cache : program.caches) {
      report["caches"].push_back({{"input", program.signature.inputs[cache.input].name},
                                  {"output", program.signature.outputs[cache.output].name},
                                  {"axis", cache.axis}});
    }
    report["batching"] = batching();
    report["preferred"] = options.preferred;
    report["unsupported"] = Json::array();
    for (const auto& [what, nodes] : findings_.remarks.unsupported)
      report["unsupported"].push_back({{"what", what}, {"nodes", nodes}});
    report["unproved"] = Json::object();
    for (const importer::FreedAxis& freed : findings_.remarks.freed) {
      if (!freed.is_batch) report["unproved"][freed.key] = freed.exported_size;
    }
    report["skipped_nodes"] = findings_.remarks.skipped_nodes;
    report["abbreviations"] = Json::object();
    // The names are distinct, and inserting by key would search the earlier ones.
    auto& names = report["abbreviations"].get_ref<Json::object_t&>();
    for (const auto& [name, value] : formulas_.abbreviations())
      names.emplace_back(name.name(), str(value));
    return report;
  }

 private:
  /// Names `symbol`, and says which values it may have.
  Json declare(const Dim& symbol, const std::string& wish, const std::string& source) {
    const SizeRule* rule = rule_of_[symbol];
    const Allowed allowed = rule ? rule->allowed : Allowed{symbol.range()};
    Json nodes = Json::array();
    if (rule) {
      for (const Condition& condition : rule->conditions) add_node(nodes, condition.check);
    }
    const auto [least, most] = allowed.hull();
    const int64_t low = std::min(std::max<int64_t>(least, 1), most);
    ordinary_[symbol] = Dim::symbol("", {low, std::clamp(kLargestOrdinarySize, low, most)});
    return {{"name", formulas_.declare(symbol, wish, allowed.hull())},
            {"source", source},
            {"rule", allowed.in_words()},
            {"rule_nodes", nodes},
            {"allowed",
             {{"min", allowed.range.min},
              {"max", allowed.range.max},
              {"period", allowed.period},
              {"remainders", allowed.remainders},
              {"also", allowed.also}}}};
  }

  Json describe(const passes::InputDim& dim) const {
    Json axis = {{"input", dim.input_name}, {"axis", dim.axis}, {"name", dim.name}};
    for (const importer::FreedAxis& freed : findings_.remarks.freed) {
      if (freed.key == dim.key())
        axis["freed"] = {{"exported_size", freed.exported_size}, {"is_batch", freed.is_batch}};
    }
    return axis;
  }

  Json dims() {
    Json all = Json::array();
    for (const DimGroup& group : groups_) {
      Json dim = declare(group.symbol(), group.symbol().name(), "input_shape");
      for (const passes::InputDim* axis : group.axes) dim["axes"].push_back(describe(*axis));
      dim["must_be_equal"] = group.must_be_equal;
      all.push_back(std::move(dim));
    }
    const auto declared = declared_sizes();
    const auto shaped = steps_by_symbol();
    for (size_t i = 0; i < flow_.learned.size(); ++i) {
      const Learned& learned = flow_.learned[i];
      const auto& [symbol, place] = own_.learned()[i];
      const auto named = std::ranges::find(declared, symbol, &NamedSize::first);
      const bool has_one_result = findings_.remarks.results.of(learned.node).size() == 1;
      Json dim =
          declare(symbol,
                  named != declared.end() ? named->second
                                          : name_for(learned, place, has_one_result, module_),
                  learned.source);
      dim["node"] = learned.node;
      dim["inputs"] = Json::array();
      for (const size_t input : learned.inputs) dim["inputs"].push_back(module_.inputs[input].name);
      dim["through"] = learned.through;
      dim["steps"] = shaped.contains(symbol) ? shaped.at(symbol) : std::vector<size_t>{};
      if (place) dim["place"] = {{"value", place->value}, {"axis", place->axis}};
      all.push_back(std::move(dim));
    }
    return all;
  }

  void add_formulas(const Learned& learned, Json& dim) {
    if (learned.bound) dim["bound"] = str(formulas_.size(*learned.bound));
    for (const Dim& choice : learned.choices) add_new(dim["choices"], str(formulas_.size(choice)));
  }

  /// The steps in whose types each symbol occurs.
  std::unordered_map<Dim, std::vector<size_t>> steps_by_symbol() {
    std::unordered_map<Dim, std::vector<size_t>> all;
    for (size_t i = 0; i < flow_.steps.size() && !flow_.learned.empty(); ++i) {
      const std::optional<ir::Type>& type = flow_.steps[i].type;
      for (const Dim& dim : type ? dims_of(*type) : Shape{}) {
        for (const Dim& symbol : symbols(own_(dim))) {
          std::vector<size_t>& steps = all[symbol];
          if (steps.empty() || steps.back() != i) steps.push_back(i);
        }
      }
    }
    return all;
  }

  /// The sizes of outputs that depend on data and that the model has a name for.
  std::vector<NamedSize> declared_sizes() {
    std::unordered_set<Dim> learned;
    for (const OwnSize& each : own_.learned()) learned.insert(each.symbol);
    const auto is_learned = [&](const Dim& symbol) { return learned.contains(symbol); };
    std::vector<NamedSize> all;
    const auto outputs = std::span(flow_.steps).last(module_.outputs.size());
    for (size_t i = 0; i < outputs.size(); ++i) {
      const Shape shape = shape_of(outputs[i], SIZE_MAX).value_or(Shape{});
      for (size_t axis = 0; axis < shape.size(); ++axis) {
        const Dim size = own_(shape[axis]);
        if (std::ranges::none_of(symbols(size), is_learned)) continue;
        const std::string name = declared_name(module_.outputs[i], axis, module_);
        if (name.empty() || std::ranges::count(all, size, &NamedSize::first) > 0) continue;
        // Only a proof makes two sizes one, whatever the model calls them.
        const bool is_taken = std::ranges::count(all, name, &NamedSize::second) > 0;
        all.emplace_back(size, is_taken ? outputs[i].name + "_" + name : name);
      }
    }
    return all;
  }

  Json ports(const std::string& kind, const std::vector<Port>& declared) {
    Json all = Json::array();
    for (const Step& step : flow_.steps) {
      if (step.kind != kind || !step.type) continue;
      Json port = {{"name", step.name}, {"type", formulas_.text(*step.type)}, {"shape", nullptr}};
      if (auto shape = shape_of(step, kind == "input" ? all.size() : SIZE_MAX)) {
        port["shape"] = Json::array();
        for (const Dim& dim : *shape) port["shape"].push_back(size(dim));
        port["type"] =
            formulas_.text(ir::TensorType{step.type->as<ir::TensorType>()->dtype, *shape});
      }
      // The IR has a tuple for a map.
      const auto own = std::ranges::find(declared, step.name, &Port::name);
      if (step.type->as<ir::TupleType>() && own != declared.end() &&
          own->type.kind != ValueType::Kind::Tuple)
        port["type"] = to_string(own->type);
      if (kind == "input") port["indexes"] = indexed_sizes(all.size());
      all.push_back(std::move(port));
    }
    return all;
  }

  /// An input that nothing reads has lost its symbols, and gets them back.
  std::optional<Shape> shape_of(const Step& step, size_t input) const {
    const auto* tensor = step.type ? step.type->as<ir::TensorType>() : nullptr;
    if (!tensor) return std::nullopt;
    Shape shape = tensor->shape;
    for (const passes::InputDim& dim : findings_.dims) {
      if (dim.input == input) shape[dim.axis] = dim.symbol;
    }
    return shape;
  }

  Json size(const Dim& dim) {
    if (dim == ir::unknown_dim()) return nullptr;
    const Dim shown = formulas_.size(dim);
    if (const auto constant = shown.constant()) return *constant;
    return str(shown);
  }

  Json indexed_sizes(size_t input) {
    Json sizes = Json::array();
    for (const IndexUse& use : flow_.indices) {
      if (use.input == input && std::ranges::count(sizes, size(use.size)) == 0)
        sizes.push_back(size(use.size));
    }
    return sizes;
  }

  Json constraints() {
    Json all = Json::array();
    std::unordered_map<Dim, size_t> positions;
    const auto add = [&](const Condition& condition, const std::string& within) {
      for (const Dim& part : passes::conjuncts(formulas_.shown(condition.holds))) {
        const auto [entry, is_new] = positions.emplace(part, all.size());
        if (is_new) {
          all.push_back({{"condition", str(part)},
                         {"words", in_words(part)},
                         {"nodes", Json::array()},
                         {"within", within},
                         {"is_minor", prove(substitute(condition.holds, ordinary_))}});
        }
        add_node(all[entry->second]["nodes"], condition.check);
      }
    };
    for (const Condition& condition : rules_.others) add(condition, "");
    for (const auto& [check, within] : flow_.checks)
      add({own_(check->as<ir::Require>()->check.condition), check}, within);
    return all;
  }

  Json waits() {
    shape::Substitution restated;
    for (size_t i = 0; i < flow_.learned.size(); ++i)
      restated[flow_.learned[i].symbol] = own_.learned()[i].symbol;
    Json all = Json::array();
    for (const auto& [node, symbols, in_loop, step] : flow_.waits) {
      Json names = Json::array();
      for (const Dim& symbol : symbols) names.push_back(formulas_.text(restated.at(symbol)));
      all.push_back({{"node", node}, {"dims", names}, {"in_loop", in_loop}, {"step", step}});
    }
    return all;
  }

  /// The results of the last node that `step` completes.
  Json results(const Step& step, const std::unordered_map<std::string, const Step*>& last_steps) {
    Json all = Json::array();
    for (const std::string& node : step.nodes | std::views::reverse) {
      if (last_steps.at(node) != &step) continue;
      for (const auto& [name, type] : own_.results_of(node)) {
        if (type) all.push_back({{"name", name}, {"type", formulas_.text(*type)}});
      }
      break;
    }
    return all;
  }

  Json graph() {
    std::unordered_map<std::string, const Step*> last_steps;
    for (const Step& step : flow_.steps) {
      for (const std::string& node : step.nodes) last_steps[node] = &step;
    }
    Json all = Json::array();
    for (const Step& step : flow_.steps) {
      Json row = {{"kind", step.kind},   {"name", step.name},
                  {"reads", step.reads}, {"depth", step.depth},
                  {"nodes", step.nodes}, {"type", step.type ? formulas_.text(*step.type) : ""}};
      row["results"] = results(step, last_steps);
      if (step.condition) row["condition"] = formulas_.text(*step.condition);
      if (step.kernel) {
        row["operators"] = Json::array();
        for (const ir::Var& var : step.kernel->body.bindings)
          add_new(row["operators"], var->as<ir::Apply>()->op->name);
        row["device"] = step.kernel->on_device ? "gpu" : "cpu";
      }
      all.push_back(std::move(row));
    }
    return all;
  }

  Json batching() const {
    const passes::Batching& found = findings_.batching;
    Json all = {{"obstacle", found.obstacle}};
    if (!found.obstacle.empty()) return all;
    // By position, since JSON cannot hold every name.
    const auto shared = [&](const passes::SharedAxes& group) {
      Json axes(module_.inputs.size(), nullptr);
      for (const passes::InputDim& dim : group.axes) axes[dim.input] = dim.axis;
      return group.axes.empty()
                 ? Json()
                 : Json{{"axes", axes}, {"min", group.sizes.min}, {"max", group.sizes.max}};
    };
    all["rows"] = shared(found.rows);
    all["outputs"] = Json::array();
    for (const auto& axis : found.outputs) all["outputs"].push_back(axis ? Json(*axis) : Json());
    all["tokens"] = shared(found.tokens);
    all["padding"] = nullptr;
    all["padding_obstacle"] = found.padding_obstacle;
    if (const auto& padding = found.padding) {
      all["padding"] = {{"mask", padding->mask.input},
                        {"hides", padding->mask.hides},
                        {"outputs", padding->outputs}};
    }
    return all;
  }

  Json memory(const vm::Program& program) {
    const Footprint& found = findings_.memory;
    int64_t weights = 0;
    for (const vm::Constant& constant : program.constants)
      weights += vm::byte_size(constant.type, constant.shape);
    Json result = {
        {"weights_bytes", weights},
        {"formula", formulas_.text(leading_terms(
                        found, [&](const Dim& symbol) { return typical_size(symbol); }))},
        {"peak_bytes", nullptr},
        {"reserve_bytes", nullptr},
        {"unbounded", found.unbounded},
        {"uncounted", found.uncounted},
        {"plan", plan(found)}};
    if (program.reservations) {
      int64_t reserved = 0;
      for (const vm::Reservation& buffer : *program.reservations) reserved += buffer.bytes;
      result["peak_bytes"] = peak_bytes(found);
      result["reserve_bytes"] = reserved;
    }
    return result;
  }

  int64_t typical_size(const Dim& symbol) const {
    const auto dim = std::ranges::find(findings_.dims, symbol, &passes::InputDim::symbol);
    const bool is_batch =
        dim != findings_.dims.end() && dim->axis == 0 &&
        module_.functions.at("main").parameters[dim->input]->tensor().shape.size() > 1;
    return std::clamp<int64_t>(is_batch ? 2 : 256, symbol.range().min, symbol.range().max);
  }

  /// Enough to compute the peak at any sizes.
  Json plan(const Footprint& found) {
    std::unordered_set<Dim> needed;
    const auto need = [&](const Dim& dim) {
      for (const Dim& symbol : symbols(dim)) needed.insert(symbol);
    };
    for (const Footprint::Storage& storage : found.storages) need(storage.bytes());
    for (const Footprint::Moment& moment : found.moments)
      std::ranges::for_each(moment.conditions, need);
    for (const auto& [symbol, value] : found.definitions | std::views::reverse) {
      if (needed.contains(symbol)) need(value);
    }
    Json result = {
        {"sizes", Json::array()}, {"storages", Json::array()}, {"moments", Json::array()}};
    for (const auto& [symbol, value] : found.definitions) {
      if (needed.contains(symbol))
        result["sizes"].push_back(Json::array({formulas_.text(symbol), formulas_.text(value)}));
    }
    for (const Footprint::Storage& storage : found.storages)
      result["storages"].push_back(formulas_.text(storage.bytes()));
    for (const Footprint::Moment& moment : found.moments) {
      Json conditions = Json::array();
      for (const Dim& condition : moment.conditions)
        conditions.push_back(formulas_.text(condition));
      result["moments"].push_back({{"storages", moment.storages}, {"conditions", conditions}});
    }
    return result;
  }

  const Findings& findings_;
  const ir::Module& module_;
  Flow flow_;
  std::vector<Condition> conditions_;
  std::vector<DimGroup> groups_;
  OwnSizes own_;
  shape::Substitution ordinary_;
  passes::SizeRules rules_;
  std::unordered_map<Dim, const SizeRule*> rule_of_;
  Formulas formulas_;
};

}  // namespace

std::string write_report(const Findings& findings, const CompileOptions& options,
                         const vm::Program& program) try {
  // A model's names need not be UTF-8.
  return Writer(findings)
      .write(options, program)
      .dump(-1, ' ', false, Json::error_handler_t::replace);
} catch (const shape::Overflow&) {
  // Formulas combine sizes that no run does, which is no reason to refuse the model.
  return "";
}

}  // namespace supple::report
