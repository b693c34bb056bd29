// Options as text, for hosts that can pass only pairs of strings.

#include <strings.h>

#include <charconv>

#include "driver/pipeline.h"
#include "supple/compiler.h"

namespace supple {
namespace {

std::string trimmed(const std::string& text) {
  const size_t first = text.find_first_not_of(" \t\r\n");
  if (first == std::string::npos) return "";
  return text.substr(first, text.find_last_not_of(" \t\r\n") + 1 - first);
}

/// Without the empty parts.
std::vector<std::string> split(const std::string& text, char separator) {
  std::vector<std::string> parts;
  std::istringstream stream(text);
  for (std::string part; std::getline(stream, part, separator);) {
    if (!trimmed(part).empty()) parts.push_back(trimmed(part));
  }
  return parts;
}

[[noreturn]] void refuse(const char* expected, const std::string& text) {
  throw Error(str("expected ", expected, ", got '", text, "'"));
}

void read(const std::string& text, std::string& value) { value = text; }
void read(const std::string& text, std::filesystem::path& value) { value = text; }
void read(const std::string& text, std::vector<std::string>& value) { value = split(text, ','); }

void read(const std::string& text, bool& value) {
  value = text == "1" || strcasecmp(text.c_str(), "true") == 0;
  if (!value && text != "0" && strcasecmp(text.c_str(), "false") != 0) refuse("0 or 1", text);
}

template <std::signed_integral Integer>
void read(const std::string& text, Integer& value) {
  const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
  if (error != std::errc() || *end != '\0' || value < 0) refuse("a whole number", text);
}

void read(const std::string& text, std::optional<int>& value) { read(text, value.emplace()); }

void read(const std::string& text, DimBounds& value) {
  const size_t dots = text.find("..");
  if (dots == std::string::npos) refuse("MIN..MAX", text);
  if (dots > 0) read(text.substr(0, dots), value.min);
  if (dots + 2 < text.size()) read(text.substr(dots + 2), value.max);
}

template <typename Mapped>
void read(const std::string& text, std::map<std::string, Mapped>& value) {
  value.clear();
  for (const std::string& part : split(text, ',')) {
    const size_t sign = part.rfind('=');
    if (sign == std::string::npos || sign == 0) refuse("NAME=VALUE", part);
    read(trimmed(part.substr(sign + 1)), value[trimmed(part.substr(0, sign))]);
  }
}

void read(const std::string& text, std::vector<std::map<std::string, int64_t>>& value) {
  value.clear();
  for (const std::string& part : split(text, ';')) read(part, value.emplace_back());
}

template <auto kMember>
void set(CompileOptions& options, const std::string& text) {
  read(text, options.*kMember);
}

const std::map<std::string, void (*)(CompileOptions&, const std::string&)> kSetters = {
    {"activations", set<&CompileOptions::activations>},
    {"bounds", set<&CompileOptions::bounds>},
    {"dims", set<&CompileOptions::dims>},
    {"dump", set<&CompileOptions::dump>},
    {"dynamic", set<&CompileOptions::dynamic>},
    {"last_position", set<&CompileOptions::last_position>},
    {"optimize", set<&CompileOptions::optimize>},
    {"precision", set<&CompileOptions::precision>},
    {"preferred", set<&CompileOptions::preferred>},
    {"residue_variants", set<&CompileOptions::residue_variants>},
    {"share_storage", set<&CompileOptions::share_storage>},
    {"skip_padding", set<&CompileOptions::skip_padding>},
    {"skip_unsupported", set<&CompileOptions::skip_unsupported>},
    {"target", set<&CompileOptions::target>},
    {"tuning", set<&CompileOptions::tuning>},
    {"weights", set<&CompileOptions::weights>},
    {"winograd", set<&CompileOptions::winograd>},
};

}  // namespace

CompileOptions parse_options(const std::map<std::string, std::string>& texts,
                             CompileOptions options) {
  for (const auto& [name, text] : texts) {
    const auto setter = kSetters.find(name);
    if (setter == kSetters.end()) {
      std::string known;
      for (const auto& each : kSetters) known += str(known.empty() ? "" : ", ", each.first);
      throw Error(str("unknown option '", name, "': the compiler has ", known));
    }
    try {
      setter->second(options, trimmed(text));
    } catch (const Error& error) {
      throw Error(str("option '", name, "': ", error.what()));
    }
  }
  driver::settings_for(options);
  return options;
}

}  // namespace supple
