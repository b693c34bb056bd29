#include "onnx/hints/input_axes.h"

#include <set>

namespace supple::importer {
namespace {

/// By "INPUT:AXIS".
using InputAxes = std::map<std::string, Axis*>;

InputAxes axes_of(std::vector<ValueInfo>& inputs) {
  InputAxes axes;
  for (ValueInfo& input : inputs) {
    if (!input.type || !input.type->shape) continue;
    for (size_t position = 0; Axis& axis : *input.type->shape)
      axes.emplace(str(input.name, ":", position++), &axis);
  }
  return axes;
}

std::string list_fixed_keys(const InputAxes& axes) {
  std::set<std::string> keys;
  for (const auto& [key, axis] : axes) {
    if (axis->size >= 0) keys.insert({axis->name, key});
  }
  keys.erase("");
  std::string list;
  for (const std::string& key : keys) list += str(list.empty() ? "" : ", ", "'", key, "'");
  return list.empty() ? "none" : list;
}

}  // namespace

AxisHints make_dynamic(std::vector<ValueInfo>& inputs,
                       const std::map<std::string, std::string>& dynamic) {
  const InputAxes axes = axes_of(inputs);
  AxisHints hints;
  for (const auto& [key, name] : dynamic) {
    if (!axes.contains(key)) {
      throw Error(str("cannot make '", key, "' dynamic: no input has such an axis. Name it as ",
                      "INPUT:AXIS; the model has ", list_fixed_keys(axes)));
    }
    Axis& axis = *axes.at(key);
    if (axis.size == 0) throw Error("cannot make '" + key + "' dynamic: its size is 0");
    if (axis.size > 0) hints[key].exported_size = axis.size;
    axis = {-1, name};
  }
  return hints;
}

void limit_axes(std::vector<ValueInfo>& inputs, const AxisRanges& ranges, AxisHints& hints) {
  const InputAxes axes = axes_of(inputs);
  for (const auto& [key, range] : ranges) {
    // A freed axis keeps an unbounded symbol, and the passes narrow it later. The symbol is how the
    // sizes that depend on it are followed, and bounds would fold away the signs of the old size.
    if (hints.contains(key)) continue;
    hints[key].range = range;
    if (range.min == range.max) axes.at(key)->size = range.min;
  }
}

}  // namespace supple::importer
