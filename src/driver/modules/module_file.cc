#include "driver/modules/module_file.h"

#define XXH_INLINE_ALL
#include <xxhash.h>

#include <cstring>
#include <nlohmann/json.hpp>

#include "driver/modules/canonical_symbols.h"
#include "format/custom_call.h"
#include "ir/text.h"
#include "ir/verify.h"
#include "kernel/overloaded.h"
#include "ops/definition.h"
#include "vm/loading/files.h"

namespace supple::shape {
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Range, min, max)
}

namespace supple::ir {
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Port, name, axis_names, is_map)
}

namespace supple::importer {
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(FreedAxis, key, exported_size, is_batch)
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(Remarks, unsupported, skipped_nodes, freed)
}  // namespace supple::importer

namespace supple::vm {
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(CustomCall::Output, type, axes)
}

namespace supple::driver {
namespace {

using nlohmann::json;

constexpr std::string_view kMagic = "\x89SUPIR\r\n";
constexpr uint64_t kVersion = 1;

struct Header {
  std::array<char, kMagic.size()> magic;
  uint64_t version;
  uint64_t description_bytes;
  uint64_t checksum;  ///< Of all that follows the header.
};

uint64_t checksum(std::span<const std::string_view> pieces) {
  XXH3_state_t state = {};
  XXH3_64bits_reset(&state);
  for (const std::string_view piece : pieces)
    XXH3_64bits_update(&state, piece.data(), piece.size());
  return XXH3_64bits_digest(&state);
}

json describe(const vm::CustomCall& call) {
  // The elements of a tensor attribute are an operand of the call.
  const kernel::Overloaded value_of{[](const TensorView&) { return json(); },
                                    [](const auto& value) { return json(value); }};
  json attributes = json::object();
  for (const auto& [name, value] : call.attributes)
    attributes[name] = json::array({value.index(), std::visit(value_of, value)});
  return {{"name", call.name},
          {"signature", call.signature},
          {"has_input", call.has_input},
          {"outputs", call.outputs},
          {"attributes", attributes}};
}

template <size_t kind = 0>
NodeAttribute read_attribute(const json& saved) {
  using Value = std::variant_alternative_t<kind, NodeAttribute>;
  if constexpr (std::is_same_v<Value, TensorView>) {
    return TensorView{};
  } else {
    return saved.at(0) == kind ? saved.at(1).get<Value>() : read_attribute<kind + 1>(saved);
  }
}

std::shared_ptr<const vm::CustomCall> read_custom_call(const json& saved) {
  auto call = std::make_shared<vm::CustomCall>();
  saved.at("name").get_to(call->name);
  saved.at("signature").get_to(call->signature);
  saved.at("has_input").get_to(call->has_input);
  saved.at("outputs").get_to(call->outputs);
  for (const auto& [name, value] : saved.at("attributes").items())
    call->attributes[name] = read_attribute(value);
  return call;
}

/// The large constants go to `stored`, each once.
json describe(const Model& model, std::vector<std::string_view>& stored) {
  ir::Module module = model.module;
  module.outputs.clear();  // Unlike labels in the text, ONNX's names may repeat.
  std::map<std::pair<const void*, size_t>, int64_t> numbers;
  std::vector<size_t> sizes;
  const auto store = [&](const ir::Var& constant) {
    const void* data = constant->as<ir::Constant>()->data.get();
    const size_t size = byte_size(constant->tensor()).constant().value_or(0);
    const auto [entry, is_new] = numbers.emplace(std::pair(data, size), sizes.size());
    if (is_new) {
      stored.emplace_back(static_cast<const char*>(data), size);
      sizes.push_back(size);
    }
    return entry->second;
  };
  json description = {{"text", ir::print(module, {.origins = true, .store = store})},
                      {"inputs", module.inputs},
                      {"outputs", model.module.outputs},
                      {"metadata", module.metadata},
                      {"ranges", model.ranges},
                      {"remarks", model.remarks},
                      {"strings", json::array()},
                      {"custom_calls", json::array()}};
  description["constants"] = sizes;
  for (int64_t i = 1; i < module.strings->size(); ++i)
    description["strings"].push_back((*module.strings)[i]);
  for (const auto& call : module.custom_calls)
    description["custom_calls"].push_back(describe(*call));
  return description;
}

using Elements = std::function<std::shared_ptr<const std::byte>(size_t number)>;

Model read_model(const json& description, const Elements& elements) {
  const auto strings = std::make_shared<vm::StringTable>();
  for (const json& text : description.at("strings")) strings->add(text.get<std::string>());
  std::map<int64_t, std::vector<ir::Var>> constants;
  const auto stored = [&](int64_t number, const ir::TensorType& type) {
    if (byte_size(type) != description.at("constants").at(number).get<int64_t>())
      throw Error(str("constant ", number, " does not have the size of ", ir::Type(type)));
    std::vector<ir::Var>& views = constants[number];
    const auto found = std::ranges::find(views, type, &ir::Node::tensor);
    if (found != views.end()) return *found;
    return views.emplace_back(
        ir::make_var(type, views.empty() ? ir::Constant{elements(number)} : views[0]->expr));
  };
  Model model{ir::parse(description.at("text").get_ref<const std::string&>(), ops::find,
                        {.is_saved = true, .stored = stored, .strings = strings})};
  ir::Module& module = model.module;
  for (size_t i = 0; i < module.inputs.size(); ++i)
    description.at("inputs").at(i).get_to(module.inputs[i]);
  description.at("outputs").get_to(module.outputs);
  description.at("metadata").get_to(module.metadata);
  description.at("ranges").get_to(model.ranges);
  description.at("remarks").get_to(model.remarks);
  for (const json& call : description.at("custom_calls"))
    module.custom_calls.push_back(read_custom_call(call));
  ir::verify(module);
  return with_canonical_symbols(std::move(model));
}

Model read_model(std::string_view file) {
  Header header = {};
  if (!file.starts_with(kMagic)) throw Error("it is not a module that Supple has saved");
  if (file.size() < sizeof header) throw Error("it is cut short");
  std::memcpy(&header, file.data(), sizeof header);
  file.remove_prefix(sizeof header);
  if (header.version != kVersion) {
    throw Error(str("it has format ", header.version, ", and this version of Supple reads format ",
                    kVersion));
  }
  if (header.description_bytes > file.size() || checksum({&file, 1}) != header.checksum)
    throw Error("it is damaged or cut short");
  const json description = json::from_cbor(file.substr(0, header.description_bytes));
  file.remove_prefix(header.description_bytes);
  std::vector<std::string_view> stored;
  for (const json& size : description.at("constants")) {
    if (size.get<size_t>() > file.size()) throw Error("it lacks some of its constants");
    file.remove_prefix(stored.emplace_back(file.substr(0, size.get<size_t>())).size());
  }
  return read_model(description, [&](size_t number) {
    auto data = ir::allocate_constant(std::ssize(stored[number]));
    std::memcpy(data.get(), stored[number].data(), stored[number].size());
    return data;
  });
}

}  // namespace

void save_module(const Model& model, const std::filesystem::path& path) {
  expect_graph(model, "saved");
  try {
    std::vector<std::string_view> pieces(2);
    const json description = describe(model, pieces);
    // The parser has limits of its own, and a file that cannot be read must not replace one.
    read_model(description, [](size_t) { return nullptr; });
    std::string encoded;
    json::to_cbor(description, encoded);
    pieces[1] = encoded;
    Header header{{}, kVersion, encoded.size(), checksum(std::span(pieces).subspan(1))};
    std::ranges::copy(kMagic, header.magic.begin());
    pieces[0] = {reinterpret_cast<const char*>(&header), sizeof header};
    vm::replace_file(path, pieces);
  } catch (const Error& error) {
    throw Error(str("cannot write '", path.string(), "': ", error.what()));
  }
}

Model load_module(const std::filesystem::path& path) {
  const std::string refusal = "cannot read '" + path.string() + "': ";
  try {
    return read_model(vm::read_file(path).bytes);
  } catch (const Error& error) {
    throw Error(refusal + error.what());
  } catch (const json::exception& error) {
    throw Error(refusal + "its description is wrong: " + error.what());
  }
}

}  // namespace supple::driver
