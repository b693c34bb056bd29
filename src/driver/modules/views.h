#pragma once

#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <variant>
#include <vector>

#include "ir/ir.h"
#include "supple/export.h"
#include "supple/value.h"

/// What a host needs to read the IR, and to make dims and types, since the layers below export
/// nothing.
namespace supple::driver {

// Dims.

SUPPLE_API Dim make_symbol(std::string name);
SUPPLE_API const Dim& unknown_dim();
/// `operation` is spelled as in the text form: "+", "<=", "and", "min" and so on. "/" is for a
/// division that leaves no remainder.
SUPPLE_API Dim combine(std::string_view operation, const Dim& a, const Dim& b);
/// `dim` with numbers for the symbols of these names.
SUPPLE_API Dim with_sizes(const Dim& dim, const std::map<std::string, int64_t>& sizes);
SUPPLE_API Shape symbols_of(const Dim& dim);
SUPPLE_API shape::Range range_of(const Dim& dim);
SUPPLE_API size_t hash_of(const Dim& dim);
SUPPLE_API std::string text_of(const Dim& dim);
/// Text, and dims whose sizes a run fills in.
SUPPLE_API ir::Message make_message(const std::vector<std::variant<std::string, Dim>>& parts);

// Types.

/// Throws `Error` for a size that no axis can have, or a type that is beyond the limits.
SUPPLE_API void check_type_size(const ir::Type& type);
SUPPLE_API bool are_equal(const ir::Type& a, const ir::Type& b);
SUPPLE_API std::string text_of(const ir::Type& type);

// Values.

/// Any kind of expression, in the terms of an operator.
struct Description {
  std::string op;
  std::vector<ir::Var> operands;
  std::map<std::string, std::variant<Dim, Shape, std::string>> attributes = {};
  std::vector<const ir::Block*> blocks = {};
};

SUPPLE_API Description describe(const ir::Var& value,
                                const std::vector<ir::DataDefinition>& data_types);
/// It shares the constant's elements, unless they are strings.
SUPPLE_API Tensor elements_of(const ir::Var& constant, const vm::StringTable& strings);

/// What a user's program may apply, with the kind of each one's shape function. A primitive has
/// none.
SUPPLE_API std::map<std::string, std::optional<ir::ShapeKind>> public_operators();
SUPPLE_API std::string_view text_of(ir::ShapeKind kind);

SUPPLE_API std::string text_of(const ir::Module& module, bool with_origins);

}  // namespace supple::driver
