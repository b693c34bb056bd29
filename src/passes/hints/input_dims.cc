#include "passes/hints/input_dims.h"

#include <algorithm>
#include <optional>
#include <set>

#include "ir/traverse.h"

namespace supple::passes {
namespace {

std::string list_dynamic_keys(const InputDims& axes) {
  std::set<std::string> keys;
  for (const InputDim& each : axes) {
    if (!each.symbol.constant()) keys.insert({each.name, each.key()});
  }
  keys.erase("");
  std::string list;
  for (const std::string& key : keys) list += str(list.empty() ? "" : ", ", "'", key, "'");
  return list.empty() ? "none" : list;
}

/// Refuses a key that names no dynamic axis, unless it only restates a fixed one.
void check_key(const InputDims& axes, const std::string& key, DimBounds wanted) {
  const std::string refusal = "no input has a dynamic dim '" + key + "'";
  bool is_found = false;
  for (const InputDim& each : axes) {
    if (!each.is_named(key)) continue;
    is_found = true;
    const std::optional<int64_t> size = each.symbol.constant();
    if (!size || ((wanted.min == size || (wanted.min == 0 && wanted.max > 0)) &&
                  (wanted.max == size || wanted.max == DimBounds{}.max))) {
      continue;
    }
    throw Error(
        str(refusal, ": the model fixes it at ", *size, ". To change that, make it dynamic too"));
  }
  if (!is_found) throw Error(refusal + "; the model has " + list_dynamic_keys(axes));
}

}  // namespace

std::string InputDim::in_words() const {
  const std::string place = str("axis ", axis, " of input '", input_name, "'");
  return name.empty() ? place : str(name, " (", place, ")");
}

InputDims find_input_dims(const ir::Module& module) {
  const ir::Function& main = module.functions.at("main");
  InputDims dims;
  std::vector<bool> is_matched(main.parameters.size());
  for (const ir::Var& var : main.body.bindings) {
    const auto* match = var->as<ir::MatchShape>();
    if (!match || !match->value->type.as<ir::TensorType>()) continue;
    const size_t input = std::ranges::find(main.parameters, match->value) - main.parameters.begin();
    if (input == main.parameters.size() || is_matched[input]) continue;
    is_matched[input] = true;
    const ir::Port& port = module.inputs[input];
    const Shape& shape = var->tensor().shape;
    for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
      if (match->value->tensor().shape[axis] != ir::unknown_dim()) continue;
      dims.push_back({input, axis, shape[axis], port.name,
                      axis < std::ssize(port.axis_names) ? port.axis_names[axis] : ""});
    }
  }
  return dims;
}

ir::TensorType matched_type(const ir::Var& parameter, size_t input, const InputDims& dims) {
  ir::TensorType type = parameter->tensor();
  for (const InputDim& dim : dims) {
    if (dim.input == input) type.shape[dim.axis] = dim.symbol;
  }
  return type;
}

InputDims input_axes(const ir::Module& module, const InputDims& dims) {
  const std::vector<ir::Var>& parameters = module.functions.at("main").parameters;
  InputDims axes;
  for (size_t input = 0; input < parameters.size(); ++input) {
    if (!parameters[input]->type.as<ir::TensorType>()) continue;
    const ir::Port& port = module.inputs[input];
    const Shape shape = matched_type(parameters[input], input, dims).shape;
    for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
      axes.push_back({input, axis, shape[axis], port.name,
                      axis < std::ssize(port.axis_names) ? port.axis_names[axis] : ""});
    }
  }
  return axes;
}

AxisRanges resolve_hints(const ir::Module& module, const CompileOptions& options) {
  const InputDims axes = input_axes(module);
  for (const auto& [key, size] : options.dims) {
    if (size < 0 || size > shape::kMaxExtent)
      throw Error(str("cannot fix the dim '", key, "' to ", size, ": no axis can have that size"));
    check_key(axes, key, {size, size});
  }
  for (const auto& [key, bounds] : options.bounds) {
    if (bounds.min < 0 || bounds.min > std::min(bounds.max, shape::kMaxExtent)) {
      throw Error(str("cannot bound the dim '", key, "': no size is at least ", bounds.min,
                      " and at most ", std::min(bounds.max, shape::kMaxExtent)));
    }
    check_key(axes, key, bounds);
  }

  AxisRanges ranges;
  for (const InputDim& each : axes) {
    if (each.symbol.constant()) continue;
    shape::Range range = {0, shape::kMaxExtent};
    const auto narrow = [&](int64_t least, int64_t most) {
      range = {std::max(range.min, least), std::min(range.max, most)};
    };
    std::optional<int64_t> fixed;  // "INPUT:AXIS" overrides a name that other axes may share.
    for (const std::string& key : {each.name, each.key()}) {
      if (options.dims.contains(key)) fixed = options.dims.at(key);
      if (options.bounds.contains(key))
        narrow(options.bounds.at(key).min, options.bounds.at(key).max);
    }
    if (fixed) narrow(*fixed, *fixed);
    if (range.min > range.max)
      throw Error("the hints for the dim '" + each.key() + "' contradict each other");
    if (range.min > 0 || range.max < shape::kMaxExtent) ranges[each.key()] = range;
  }
  return ranges;
}

}  // namespace supple::passes
