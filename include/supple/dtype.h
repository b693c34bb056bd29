#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <ostream>
#include <string_view>

namespace supple {

/// Element types. The numbers are ONNX's, and saved executables hold them. A type narrower than
/// a byte takes a whole byte in memory: its bits are the low ones, and the others are zero.
enum class DType : uint8_t {
  F32 = 1,
  U8 = 2,
  I8 = 3,
  U16 = 4,
  I16 = 5,
  I32 = 6,
  I64 = 7,
  String = 8,  ///< Any bytes, usually UTF-8. `Tensor::of_strings` makes a tensor of them.
  Bool = 9,
  F16 = 10,
  F64 = 11,
  U32 = 12,
  U64 = 13,
  BF16 = 16,
  F8E4M3FN = 17,
  F8E4M3FNUZ = 18,
  F8E5M2 = 19,
  F8E5M2FNUZ = 20,
  U4 = 21,
  I4 = 22,
  F4E2M1 = 23,
  F8E8M0 = 24,
  U2 = 25,
  I2 = 26,
};

enum class DTypeKind : uint8_t { Bool, Signed, Unsigned, Float, String };

struct DTypeInfo {
  DType type;
  DTypeKind kind;
  int bits;
  std::string_view name;     ///< As NumPy and ml_dtypes spell it.
  std::string_view ir_name;  ///< As the IR's text form spells it.
};

inline constexpr auto kDTypes = std::to_array<DTypeInfo>({
    {DType::F32, DTypeKind::Float, 32, "float32", "f32"},
    {DType::I64, DTypeKind::Signed, 64, "int64", "i64"},
    {DType::Bool, DTypeKind::Bool, 8, "bool", "bool"},
    {DType::I32, DTypeKind::Signed, 32, "int32", "i32"},
    {DType::U8, DTypeKind::Unsigned, 8, "uint8", "u8"},
    {DType::I8, DTypeKind::Signed, 8, "int8", "i8"},
    {DType::U16, DTypeKind::Unsigned, 16, "uint16", "u16"},
    {DType::I16, DTypeKind::Signed, 16, "int16", "i16"},
    {DType::F16, DTypeKind::Float, 16, "float16", "f16"},
    {DType::F64, DTypeKind::Float, 64, "float64", "f64"},
    {DType::U32, DTypeKind::Unsigned, 32, "uint32", "u32"},
    {DType::U64, DTypeKind::Unsigned, 64, "uint64", "u64"},
    {DType::BF16, DTypeKind::Float, 16, "bfloat16", "bf16"},
    {DType::F8E4M3FN, DTypeKind::Float, 8, "float8_e4m3fn", "f8e4m3fn"},
    {DType::F8E4M3FNUZ, DTypeKind::Float, 8, "float8_e4m3fnuz", "f8e4m3fnuz"},
    {DType::F8E5M2, DTypeKind::Float, 8, "float8_e5m2", "f8e5m2"},
    {DType::F8E5M2FNUZ, DTypeKind::Float, 8, "float8_e5m2fnuz", "f8e5m2fnuz"},
    {DType::U4, DTypeKind::Unsigned, 4, "uint4", "u4"},
    {DType::I4, DTypeKind::Signed, 4, "int4", "i4"},
    {DType::F4E2M1, DTypeKind::Float, 4, "float4_e2m1fn", "f4e2m1"},
    {DType::F8E8M0, DTypeKind::Float, 8, "float8_e8m0fnu", "f8e8m0"},
    {DType::U2, DTypeKind::Unsigned, 2, "uint2", "u2"},
    {DType::I2, DTypeKind::Signed, 2, "int2", "i2"},
    {DType::String, DTypeKind::String, 64, "string", "str"},
});

/// The element type with this number, if there is one.
constexpr std::optional<DType> dtype_numbered(int64_t number) {
  for (const DTypeInfo& entry : kDTypes) {
    if (static_cast<int64_t>(entry.type) == number) return entry.type;
  }
  return std::nullopt;
}

/// The element type with this name, in either spelling, if there is one.
constexpr std::optional<DType> dtype_named(std::string_view name) {
  for (const DTypeInfo& entry : kDTypes) {
    if (entry.name == name || entry.ir_name == name) return entry.type;
  }
  return std::nullopt;
}

constexpr const DTypeInfo& info(DType type) {
  for (const DTypeInfo& entry : kDTypes) {
    if (entry.type == type) return entry;
  }
  return kDTypes[0];
}

constexpr int64_t size_of(DType type) { return (info(type).bits + 7) / 8; }
constexpr bool is_float(DType type) { return info(type).kind == DTypeKind::Float; }
constexpr bool is_half(DType type) { return type == DType::F16 || type == DType::BF16; }
constexpr bool is_signed(DType type) { return info(type).kind == DTypeKind::Signed; }
constexpr bool is_unsigned(DType type) { return info(type).kind == DTypeKind::Unsigned; }
constexpr bool is_integer(DType type) { return is_signed(type) || is_unsigned(type); }

/// The type that arithmetic on `type` is done in. Floats under 32 bits and integers under 8 are
/// only stored. Within a run, a string is a number that only equal strings share.
constexpr DType compute_type(DType type) {
  if (type == DType::String) return DType::I64;
  if (is_float(type)) return type == DType::F64 ? type : DType::F32;
  if (info(type).bits >= 8) return type;
  return is_signed(type) ? DType::I8 : DType::U8;
}

inline std::ostream& operator<<(std::ostream& out, DType type) { return out << info(type).name; }

}  // namespace supple
