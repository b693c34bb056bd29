#include "ir/text/elements.h"

#include <bit>
#include <charconv>
#include <cmath>
#include <cstring>
#include <limits>

#include "ir/limits.h"
#include "ir/text/spelling.h"

namespace supple::ir::text {
namespace {

static_assert(std::endian::native == std::endian::little, "an element is the low bytes of a word");

/// The bits that an element of `type` uses.
uint64_t mask_of(DType type) { return ~uint64_t{0} >> (64 - info(type).bits); }

std::string hexadecimal(uint64_t bits) { return str("0x", std::hex, bits); }

template <typename Float, typename Bits>
std::string float_text(Bits bits) {
  const auto value = std::bit_cast<Float>(bits);
  if (bits == std::bit_cast<Bits>(std::numeric_limits<Float>::quiet_NaN())) return "nan";
  if (std::isnan(value)) return hexadecimal(bits);
  std::array<char, 32> text{};
  return {text.data(), std::to_chars(text.data(), text.data() + text.size(), value).ptr};
}

std::string element_text(DType type, uint64_t bits) {
  if (type == DType::F32) return float_text<float>(static_cast<uint32_t>(bits));
  if (type == DType::F64) return float_text<double>(bits);
  if (is_float(type)) return hexadecimal(bits);
  if (type == DType::Bool) return bits != 0 ? "true" : "false";
  if (is_unsigned(type)) return std::to_string(bits);
  const int unused = 64 - info(type).bits;
  return std::to_string(static_cast<int64_t>(bits << unused) >> unused);
}

template <typename Number, typename... Base>
std::optional<Number> number_from(std::string_view text, Base... base) {
  Number value{};
  const auto [stop, error] = std::from_chars(text.begin(), text.end(), value, base...);
  return stop == text.end() && error == std::errc() ? std::optional(value) : std::nullopt;
}

template <typename Float, typename Bits>
std::optional<uint64_t> float_bits(std::string_view text) {
  const auto value = number_from<Float>(text);
  return value ? std::optional<uint64_t>(std::bit_cast<Bits>(*value)) : std::nullopt;
}

std::optional<uint64_t> element_bits(DType type, std::string_view text) {
  if (type == DType::Bool) {
    if (text == "true" || text == "1") return 1;
    if (text == "false" || text == "0") return 0;
    return std::nullopt;
  }
  const bool is_raw = text.starts_with("0x");
  if (is_raw || is_unsigned(type)) {
    const auto bits = number_from<uint64_t>(text.substr(is_raw ? 2 : 0), is_raw ? 16 : 10);
    return bits && *bits <= mask_of(type) ? bits : std::nullopt;
  }
  if (type == DType::F32) return float_bits<float, uint32_t>(text);
  if (type == DType::F64) return float_bits<double, uint64_t>(text);
  if (is_float(type)) return std::nullopt;
  const auto largest = static_cast<int64_t>(mask_of(type) / 2);
  const auto value = number_from<int64_t>(text);
  if (!value || *value > largest || *value < -largest - 1) return std::nullopt;
  return static_cast<uint64_t>(*value) & mask_of(type);
}

uint64_t read_element(Cursor& cursor, DType type, vm::StringTable& strings) {
  const Token& first = cursor.peek();
  if (cursor.at("...")) fail_at(first, "this constant was printed without its elements");
  if (type == DType::String)
    return strings.add(cursor.expect(Token::Kind::String, "a string in quotes").text);
  std::string text = cursor.accept("-") ? "-" : "";
  if (!cursor.at(Token::Kind::Number) && !cursor.at(Token::Kind::Word)) cursor.expected("a number");
  text += cursor.next().text;
  if (const auto bits = element_bits(type, text)) return *bits;
  const bool is_narrow_float = is_float(type) && compute_type(type) != type;
  fail_at(first, "'", text, "' is not a value of type ", info(type).ir_name,
          is_narrow_float ? ": write its bits, as in 0x3c, or cast a constant of type f32" : "");
}

}  // namespace

void print_elements(std::ostream& out, const Node& constant, const vm::StringTable& strings,
                    int64_t limit) {
  const TensorType& type = constant.tensor();
  const auto count = product(type.shape).constant();
  if (!count || *count > limit) {
    out << "{...}";
    return;
  }
  const int64_t size = size_of(type.dtype);
  out << '{';
  for (int64_t i = 0; i < *count; ++i) {
    uint64_t bits = 0;
    std::memcpy(&bits, constant.as<Constant>()->data.get() + i * size, size);
    out << (i > 0 ? ", " : "")
        << (type.dtype == DType::String ? quote(strings[static_cast<int64_t>(bits)])
                                        : element_text(type.dtype, bits));
  }
  out << '}';
}

Var read_elements(Cursor& cursor, const TensorType& type, vm::StringTable& strings) {
  const Token& opener = cursor.peek();
  cursor.expect("{");
  std::vector<uint64_t> elements;
  cursor.items_until("}", [&] { elements.push_back(read_element(cursor, type.dtype, strings)); });

  const int64_t size = size_of(type.dtype);
  const int64_t count = *byte_size(type).constant() / size;
  const bool fills = elements.size() == 1;
  if (!fills && std::ssize(elements) != count) {
    fail_at(opener, Type(type), " has ", count, " elements, not ", elements.size());
  }
  if (fills && count * size > kLargestMadeConstant) {
    fail_at(opener, Type(type), " would take ", count * size, " bytes, and the limit is ",
            kLargestMadeConstant);
  }
  auto data = allocate_constant(count * size);
  for (int64_t i = 0; i < count; ++i) {
    std::memcpy(data.get() + i * size, &elements[fills ? 0 : i], size);
  }
  return make_var(type, Constant{std::move(data)});
}

}  // namespace supple::ir::text
