// Operators that join, split and normalize strings.

#include "ops/strings.h"

#include <array>
#include <climits>
#include <clocale>
#include <cwchar>
#include <cwctype>
#include <memory>

#include "nn/lookup.h"
#include "onnx/operators/common.h"

namespace supple::importer {
namespace {

constexpr wint_t kLastCharacter = 0x10FFFF;

Results import_string_concat(const Node& node) {
  return join_strings(node.input(0), node.input(1));
}

Results import_string_split(const Node& node) {
  const int64_t splits = node.integer("maxsplit", -1);
  const auto [strings, counts] =
      split_strings(node.input(0), node.has("delimiter") ? node.text("delimiter") : "",
                    splits < 0 || splits >= INT32_MAX ? INT32_MAX : splits + 1);
  return {strings, counts};
}

/// The characters that change with their case, as the C library of the compiling machine has them.
/// They become a table, so a run needs no locale. English changes case as the built-in locale does.
std::map<std::string, std::string> case_changes(const std::string& locale_name, bool to_upper) {
  const bool is_english =
      locale_name.empty() || locale_name.starts_with("en_") || locale_name.starts_with("en-");
  using Locale = std::unique_ptr<std::remove_pointer_t<locale_t>, decltype(&freelocale)>;
  const Locale unicode(newlocale(LC_CTYPE_MASK, "C.UTF-8", nullptr), freelocale);
  const Locale named(
      newlocale(LC_CTYPE_MASK, is_english ? "C.UTF-8" : locale_name.c_str(), nullptr), freelocale);
  if (!unicode || !named)
    throw Unsupported(str("it needs the locale '", unicode ? locale_name : "C.UTF-8",
                          "', which is not installed"));

  const auto encoded = [&](wint_t character) {
    std::array<char, MB_LEN_MAX + 1> bytes{};
    std::mbstate_t state{};
    auto* const previous = uselocale(unicode.get());
    std::ignore = std::wcrtomb(bytes.data(), static_cast<wchar_t>(character), &state);
    uselocale(previous);
    return std::string(bytes.data());
  };
  std::map<std::string, std::string> changes;
  for (wint_t character = 1; character <= kLastCharacter; ++character) {
    const wint_t changed =
        to_upper ? towupper_l(character, named.get()) : towlower_l(character, named.get());
    if (changed != character) changes.emplace(encoded(character), encoded(changed));
  }
  return changes;
}

/// What `translate_strings` makes of a word. In UTF-8 no character starts another.
std::string translated(std::string_view word, const std::map<std::string, std::string>& changes) {
  std::string made;
  while (!word.empty()) {
    const auto after = changes.upper_bound(std::string(word.substr(0, MB_LEN_MAX)));
    const bool is_changed = after != changes.begin() && word.starts_with(std::prev(after)->first);
    made += is_changed ? std::prev(after)->second : word.substr(0, 1);
    word.remove_prefix(is_changed ? std::prev(after)->first.size() : 1);
  }
  return made;
}

/// Whether each of `words` is none of `stopwords`.
Tensor is_kept(Tensor words, std::vector<std::string> stopwords, bool minds_case,
               const std::string& locale) {
  if (!minds_case) {
    const auto changes = case_changes(locale, false);
    words = translate_strings(words, changes);
    for (std::string& word : stopwords) word = translated(word, changes);
  }
  const Tensor positions =
      position_among(words, ops::strings(words.builder(), stopwords), nn::Repeated::First);
  return equal(positions, number(positions, std::ssize(stopwords)));
}

/// If no word is left, one empty string is.
Results import_string_normalizer(const Node& node) {
  const Tensor given = node.input(0);
  if (given.dtype() != DType::String)
    throw Error(str("it takes strings, but the input is ", given.dtype()));
  Tensor x = given.rank() == 2 ? squeeze(given, {0}) : node.input(0, 1);
  const std::string action = node.option("case_change_action", {"NONE", "LOWER", "UPPER"});
  const std::string locale = node.has("locale") ? node.text("locale") : "";
  const bool minds_case = node.flag("is_case_sensitive");
  if (!node.items<std::string>("stopwords").empty()) {
    x = take(x, 0, nonzero(is_kept(x, node.texts("stopwords"), minds_case, locale)));
    x = pad(x, {0}, {max(1 - x.dim(0), 0)}, like(x, 0));
  }
  if (action != "NONE") x = translate_strings(x, case_changes(locale, action == "UPPER"));
  return given.rank() == 2 ? unsqueeze(x, {0}) : x;
}

}  // namespace

Table string_operators() {
  return {
      {"StringConcat", import_string_concat},
      {"StringNormalizer", import_string_normalizer},
      {"StringSplit", import_string_split},
  };
}

}  // namespace supple::importer
