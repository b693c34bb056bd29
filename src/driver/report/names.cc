#include "driver/report/names.h"

#include <algorithm>
#include <string_view>

namespace supple::report {
namespace {

constexpr size_t kLongestStem = 28;

bool is_letter(char c) { return (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z'); }

bool is_word(std::string_view text) {
  return std::ranges::all_of(
      text, [](char c) { return is_letter(c) || c == '_' || (c >= '0' && c <= '9'); });
}

/// The last two parts of a path such as "/rpn/filter/NonZero", or one if they are long.
std::string_view end_of(std::string_view path) {
  const auto start_before = [&](size_t end) { return end < 2 ? 0 : path.rfind('/', end - 2) + 1; };
  const size_t last = start_before(path.size());
  const std::string_view two = path.substr(start_before(last));
  const std::string_view end = two.size() <= kLongestStem ? two : path.substr(last);
  return end.substr(end.size() - std::min(end.size(), kLongestStem));
}

/// From "node 'NAME' (OPERATOR)". The operator stands in for a name that is only a number.
std::string stem_of(std::string_view origin, std::string_view value) {
  const size_t start = origin.find('\'') + 1;
  const size_t end = origin.find("' (", start);
  if (end == std::string_view::npos) return "d";
  const std::string_view name = end_of(value.empty() ? origin.substr(start, end - start) : value);
  if (std::ranges::any_of(name, is_letter)) return std::string(name);
  return str(origin.substr(end + 3, origin.find(')', end) - end - 3), "_", name);
}

}  // namespace

std::string name_for(const Learned& learned, const std::optional<Place>& place, bool has_one_result,
                     const ir::Module& module) {
  // Other names than the builder's, which may be numbered, are the model's own, or say what a loop
  // counts.
  const std::string& name = learned.symbol.name();
  const std::string own = name.substr(0, name.find_last_not_of("_0123456789") + 1);
  if (own != "d" && own != "v") return name;
  if (learned.only_input) return "from_" + module.inputs[*learned.only_input].name;
  if (learned.source == "upper_bound") return stem_of(learned.node, "") + "_count";
  if (!place) return stem_of(learned.node, "") + (own == "v" ? "_value" : "_size");
  return str(stem_of(learned.node, has_one_result ? "" : place->value), "_axis", place->axis);
}

std::string declared_name(const ir::Port& output, size_t axis, const ir::Module& module) {
  if (axis >= output.axis_names.size()) return "";
  const std::string& name = output.axis_names[axis];
  const auto has_it = [&](const ir::Port& input) {
    return std::ranges::count(input.axis_names, name) > 0;
  };
  const bool is_made_up = name.starts_with("unk__") || name.ends_with(str("_dim_", axis));
  return is_made_up || !is_word(name) || std::ranges::any_of(module.inputs, has_it) ? "" : name;
}

}  // namespace supple::report
