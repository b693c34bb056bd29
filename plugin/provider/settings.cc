#include "plugin/provider/settings.h"

#include <algorithm>
#include <charconv>
#include <ranges>

#include "supple/error.h"

namespace supple::plugin {
namespace {

/// ONNX Runtime turns a provider's options into config entries with the second. That one wins.
constexpr std::array<std::string_view, 2> kPrefixes = {"supple.", "ep.suppleexecutionprovider."};

std::map<std::string, std::string> texts_of(const OrtSessionOptions* session) {
  OrtKeyValuePairs* pairs = nullptr;
  Ort::ThrowOnError(Ort::GetApi().GetSessionOptionsConfigEntries(session, &pairs));
  const auto entries = Ort::KeyValuePairs(pairs).GetKeyValuePairs();
  std::map<std::string, std::string> texts;
  for (const std::string_view prefix : kPrefixes) {
    for (const auto& [key, text] : entries) {
      if (key.starts_with(prefix)) texts[key.substr(prefix.size())] = text;
    }
  }
  return texts;
}

/// Adds the keys by which options may name the axes of an input.
void add_dim_keys(const std::string& input, const ValueType& type, std::set<std::string>& keys) {
  for (size_t number = 0; const Axis& axis : type.shape.value_or(std::vector<Axis>()))
    keys.insert({axis.name, str(input, ":", number++)});
}

}  // namespace

Settings::Settings(const OrtSessionOptions* session) {
  std::map<std::string, std::string> texts = texts_of(session);
  if (const auto seed = texts.extract("seed")) {
    const std::string& text = seed.mapped();
    const auto [end, error] =
        std::from_chars(text.data(), text.data() + text.size(), seed_.emplace());
    if (error != std::errc() || *end != '\0')
      throw Error(str("option 'seed': expected an integer, got '", text, "'"));
  }
  options_ = parse_options(texts);
  if (!options_.dynamic.empty())
    throw Error(
        "option 'dynamic': ONNX Runtime itself refuses sizes that the model does not declare");
  if (options_.skip_unsupported)
    throw Error("option 'skip_unsupported': ONNX Runtime runs the nodes that Supple does not");
}

void Settings::check_names(const Surroundings& model) const {
  std::set<std::string> keys;
  for (const auto& [name, type] : model.inputs) add_dim_keys(name, type, keys);
  const auto check = [&](const char* option, const auto& hints) {
    for (const std::string& key : std::views::keys(hints)) {
      if (!keys.contains(key))
        throw Error(str("option '", option, "': no input has a dim '", key, "'"));
    }
  };
  check("dims", options_.dims);
  check("bounds", options_.bounds);
  for (const auto& sizes : options_.preferred) check("preferred", sizes);
  for (const std::string& name : options_.last_position) {
    if (!model.final_outputs.contains(name))
      throw Error(str("option 'last_position': '", name, "' is not an output that no node reads"));
  }
}

CompileOptions Settings::options_for(const Group& group, const Surroundings& surroundings) const {
  std::set<std::string> keys, outputs;
  for (const GraphValue& value : group.inputs) {
    const auto input = surroundings.inputs.find(value.GetName());
    if (input != surroundings.inputs.end()) add_dim_keys(input->first, input->second, keys);
  }
  for (const GraphValue& value : group.outputs) outputs.insert(value.GetName());

  CompileOptions options = options_;
  const auto is_foreign = [&](const auto& hint) { return !keys.contains(hint.first); };
  std::erase_if(options.dims, is_foreign);
  std::erase_if(options.bounds, is_foreign);
  for (auto& sizes : options.preferred) std::erase_if(sizes, is_foreign);
  std::erase_if(options.preferred, [](const auto& sizes) { return sizes.empty(); });
  std::erase_if(options.last_position, [&](auto& name) { return !outputs.contains(name); });
  // Another engine's node could carry the zeros of padded rows into rows that count.
  options.skip_padding &= std::ranges::includes(
      surroundings.is_split ? surroundings.final_outputs : surroundings.outputs, outputs);
  return options;
}

}  // namespace supple::plugin
