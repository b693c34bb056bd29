// The weight formats and the micro-kernels. docs/extending.md says how to add one.
//
// Packing is written with ordinary operators, so it folds where the weights are constant and runs
// with the model where they are not.

#include <dmlc/logging.h>

#include <algorithm>

#include "ops/packing.h"

namespace supple::ops {
namespace {

using enum WeightFormat::Kind;

Tensor pack_plain(const WeightFormat&, const Tensor& matrix, int64_t width) {
  return in_panels(matrix, width);
}

Expr unpack_plain(const WeightFormat&, const Expr& element, const Dim&) { return element; }

/// Into bytes that each hold one column, or several as unsigned fields.
Tensor pack_columns(const WeightFormat& format, const Tensor& matrix, int64_t width) {
  const Tensor panels = in_panels(cast(matrix, format.least < 0 ? DType::I8 : DType::U8), width);
  const int64_t bytes = width / format.columns;
  const auto field = [&](int i) { return slice(panels, panels.rank() - 1, i * bytes, bytes); };
  Tensor packed = field(0);
  for (int i = 1; i < format.columns; ++i) packed = packed + field(i) * (1 << (i * format.bits));
  return packed;
}

Expr unpack_field(const WeightFormat& format, const Expr& byte, const Dim& field) {
  Expr bits = cast(byte, DType::I32);
  if (field != Dim(0)) {
    bits = binary(BinaryOp::Shr, bits, cast(kernel::index(field * format.bits), DType::I32));
  }
  if (field == Dim(format.columns - 1)) return bits;
  return binary(BinaryOp::And, bits, kernel::constant(DType::I32, (1 << format.bits) - 1));
}

/// Into words that each hold two columns of bfloat16, so that one operation widens either.
Tensor pack_halves(const WeightFormat&, const Tensor& matrix, int64_t width) {
  const Tensor panels = cast(in_panels(bitcast(matrix, DType::U16), width), DType::I32);
  const auto half = [&](int i) {
    return slice(panels, panels.rank() - 1, i * width / 2, width / 2);
  };
  return half(0) | binary(BinaryOp::Shl, half(1), like(panels, 16));
}

Expr unpack_half(const WeightFormat&, const Expr& word, const Dim& field) {
  const Expr low = binary(BinaryOp::Shl, word, kernel::constant(DType::I32, 16));
  const Expr high = binary(BinaryOp::And, word, kernel::constant(DType::I32, -0x10000));
  return bitcast(blend(kernel::condition(eq(field, 0)), low, high), DType::F32);
}

/// Where a word holds a position. Four neighbours take its four bytes, as dot products read them,
/// and the next four nibbles take the upper halves of those.
Dim shift_of(const Dim& field) { return field % 4 * 8 + field / 4 * 4; }

Tensor pack_words(const WeightFormat& format, const Tensor& matrix, int64_t width) {
  const int64_t axis = matrix.rank() - 2;
  const Tensor groups =
      split_axis(cast(cast(matrix, DType::I32), DType::U8), axis, format.positions);
  const auto field = [&](int i) {
    const Tensor part =
        cast(slice(groups, axis + 1, i, 1), format.positions == 2 ? DType::I16 : DType::I32);
    return binary(BinaryOp::Shl, part, from_dim(part.builder(), shift_of(i), part.dtype()));
  };
  Tensor word = field(0);
  for (int i = 1; i < format.positions; ++i) word = word | field(i);
  return in_panels(squeeze(word, {axis + 1}), width);
}

Expr unpack_word(const WeightFormat& format, const Expr& word, const Dim& field) {
  const Expr bits = binary(BinaryOp::Shr, word, cast(kernel::index(shift_of(field)), word.type()));
  if (format.least < 0) return cast(bits, DType::I8);
  return binary(BinaryOp::And, bits, kernel::constant(word.type(), (1 << format.bits) - 1));
}

/// Into words that each hold two positions of the depth as bfloat16.
Tensor pack_rounded(const WeightFormat&, const Tensor& matrix, int64_t width) {
  const int64_t axis = matrix.rank() - 2;
  const Tensor pairs =
      split_axis(cast(bitcast(cast(matrix, DType::BF16), DType::U16), DType::I32), axis, 2);
  const Tensor high = binary(BinaryOp::Shl, slice(pairs, axis + 1, 1, 1), like(pairs, 16));
  return in_panels(squeeze(slice(pairs, axis + 1, 0, 1) | high, {axis + 1}), width);
}

// The kind, the integers' name, bits and least value, and the positions and columns of an element.
constexpr WeightFormat kPlain{Plain, "", 0, 0, 1, 1, pack_plain, unpack_plain};
constexpr WeightFormat kHalves{Plain, "bf16_pairs", 16, 0, 1, 2, pack_halves, unpack_half};
constexpr WeightFormat kNibbles{Scaled, "u4", 4, 0, 1, 2, pack_columns, unpack_field};
constexpr WeightFormat kBytes{Scaled, "i8", 8, -128, 1, 1, pack_columns, unpack_plain};
constexpr WeightFormat kDeepNibbles{Scaled, "u4", 4, 0, 8, 1, pack_words, unpack_word};
constexpr WeightFormat kDeepBytes{Scaled, "i8", 8, -128, 4, 1, pack_words, unpack_word};
constexpr WeightFormat kPairs{Integer, "i8", 8, -128, 2, 1, pack_words, unpack_word};
constexpr WeightFormat kQuads{Integer, "i8", 8, -128, 4, 1, pack_words, unpack_word};
/// From -64 to 64, so that two products with a uint8 add up to an int16.
constexpr WeightFormat kSmallQuads{Integer, "i7", 7, -64, 4, 1, pack_words, unpack_word};
constexpr WeightFormat kRoundedPairs{BFloat16, "bf16", 16, 0, 2, 1, pack_rounded, unpack_half};
/// Only a schedule makes these.
constexpr WeightFormat kWords{Words, "i16", 16, -32768, 2, 1, nullptr, nullptr};
constexpr WeightFormat kNibbleWords{Rounded, "u4", 4, 0, 8, 1, pack_words, unpack_word};
constexpr WeightFormat kByteWords{Rounded, "u8", 8, 0, 4, 1, pack_words, unpack_word};
constexpr WeightFormat kSignedWords{Rounded, "i8", 8, -128, 4, 1, pack_words, unpack_word};
constexpr WeightFormat kSignedPairs{Rounded, "i8", 8, -128, 2, 1, pack_words, unpack_word};

/// The best come first. Each kind but `Rounded` and `BFloat16` ends with one that any processor
/// runs.
constexpr auto kMicroKernels = std::to_array<MicroKernel>({
    {"fma", kPlain},
    {.name = "fma_narrow", .format = kPlain, .rows = 8, .panels = {1, 1}, .vectors = 1},
    {"fma_halves", kHalves},
    {"fma_nibbles", kNibbles},
    {"fma_bytes", kBytes},
    {"vnni_512", kQuads, DType::U8, "avx512vnni"},
    {"vnni_256", kQuads, DType::U8, "avxvnni"},
    {"sdot", kQuads, DType::I8, "dotprod"},
    {"dot_quads", kSmallQuads, DType::U8, "avx2"},
    {"dot_pairs", kPairs, DType::I16},
    {"dot_words", kWords, DType::I16},
    {"dot_bf16", kRoundedPairs, DType::BF16, "avx512bf16"},
    // These keep weights in their registers, and not results. Four rows pass them at a time.
    {"vnni_512_nibbles", kNibbleWords, DType::U8, "avx512vnni", 4},
    {"vnni_256_nibbles", kNibbleWords, DType::U8, "avxvnni", 4},
    {"sdot_nibbles", kNibbleWords, DType::I8, "dotprod", 4},
    {"dot_nibbles", kNibbleWords, DType::U4, "avx2", 4},
    {"vnni_512_bytes", kByteWords, DType::U8, "avx512vnni", 4},
    {"vnni_256_bytes", kByteWords, DType::U8, "avxvnni", 4},
    {"sdot_bytes", kSignedWords, DType::I8, "dotprod", 4},
    {"dot_bytes", kSignedPairs, DType::I16, "avx2", 4},
    // A GPU's threads each widen the words of a column, so these have no vectors.
    {.name = "gpu_nibbles", .format = kDeepNibbles, .vectors = 0},
    {.name = "gpu_bytes", .format = kDeepBytes, .vectors = 0},
});

const MicroKernel* find(const target::Target& target, WeightFormat::Kind kind, int bits,
                        int vectors) {
  const auto* found = std::ranges::find_if(kMicroKernels, [&](const MicroKernel& one) {
    return one.format.kind == kind && one.format.bits >= bits && one.vectors == vectors &&
           (one.feature.empty() || target.has(one.feature));
  });
  return found == kMicroKernels.end() ? nullptr : found;
}

}  // namespace

std::span<const MicroKernel> micro_kernels() { return kMicroKernels; }

const MicroKernel& choose_micro_kernel(const target::Target& target, WeightFormat::Kind kind,
                                       int bits, int vectors) {
  const MicroKernel* found = find(target, kind, bits, vectors);
  if (!found && kind == Rounded) return choose_micro_kernel(target, Scaled, bits);
  CHECK(found) << "no micro-kernel takes weights of " << bits << " bits";
  return *found;
}

bool has_micro_kernel(const target::Target& target, WeightFormat::Kind kind) {
  return find(target, kind, 0, 2) != nullptr;
}

const WeightFormat& Packing::format() const { return kernel ? kernel->format : kPlain; }

}  // namespace supple::ops
