#pragma once

#include <array>
#include <string>
#include <string_view>

#include "ir/ir.h"

/// The spellings that the printer and the parser share.
namespace supple::ir::text {

/// In the order of `Primitive`.
inline constexpr auto kPrimitiveNames = std::to_array<std::string_view>(
    {"sequence_make", "sequence_append", "sequence_insert", "sequence_erase", "sequence_at",
     "sequence_length", "sequence_concat", "rank", "custom", "write_cache"});

/// In the order of `ShapeKind`.
inline constexpr auto kShapeKindNames =
    std::to_array<std::string_view>({"data_independent", "data_dependent", "upper_bound"});

/// In the order of `Stage::Kind`.
inline constexpr auto kStageNames =
    std::to_array<std::string_view>({"map", "rows", "reduce", "pool", "gemm", "conv", "depthwise",
                                     "attention", "procedure", "routine"});

/// A symbol that is bound without a written range is a size, unless one of the next two applies.
inline constexpr shape::Range kSizeRange = {0, shape::kMaxExtent};
/// That of an output of a shape function.
inline constexpr shape::Range kFullRange = {};
/// That of a symbol that `match_values` binds to an element of `type`.
shape::Range element_range(DType type);

bool is_digit(char c);
bool is_word_character(char c);
/// Whether `text` is letters, digits and underscores, and does not start with a digit.
bool is_word(std::string_view text);
/// Whether `word` has a meaning in dims, so that no symbol may have it as its name.
bool is_reserved(std::string_view word);

/// `text` as a string literal.
std::string quote(std::string_view text);
/// `name` as it is if it is a word, else quoted.
std::string word_or_quoted(std::string_view name);

}  // namespace supple::ir::text
