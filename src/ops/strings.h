#pragma once

#include <cstdint>
#include <map>
#include <span>
#include <string>

#include "ops/ops.h"

/// Tensors of strings. Within a module and a run, a string is a number that only equal strings
/// share, and 0 is the empty one. So `equal`, `where` and all that only moves elements take them as
/// they are, and `bitcast` gives the numbers. What reads their bytes is here, and is left to the
/// VM.
namespace supple::ops {

/// A constant vector.
Tensor strings(ir::Builder& builder, std::span<const std::string> texts);
/// A constant scalar.
Tensor string(ir::Builder& builder, const std::string& text);

/// Each string of `a`, followed by that of `b`. They broadcast.
Tensor join_strings(const Tensor& a, const Tensor& b);
/// Floats get 8 digits, or 6 decimals if `is_fixed`. Bools are 0 and 1.
Tensor print_numbers(const Tensor& x, bool is_fixed = false);
/// The number that each string starts with. One that starts with none is a run-time error.
Tensor parse_numbers(const Tensor& x, DType type);

struct Pieces {
  Tensor strings;  ///< Along a new last axis, which empty strings fill up.
  Tensor counts;
};
/// Cuts each string into at `most` so many. An empty delimiter stands for any run of white space.
Pieces split_strings(const Tensor& x, const std::string& delimiter, int64_t most);

/// Replaces characters by others. Each is given as its UTF-8.
Tensor translate_strings(const Tensor& x, const std::map<std::string, std::string>& replacements);
/// int64s that compare as the bytes of the strings do.
Tensor rank_strings(const Tensor& x);

}  // namespace supple::ops
