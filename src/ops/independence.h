#pragma once

#include <optional>
#include <string>

#include <variant>
#include <vector>
#include "ir/ir.h"

namespace supple::ops {

/// A new symbol for the position along each axis, for asking about all elements at once.
Shape any_index(const Shape& shape);

/// Tries to prove that `module` treats a dim as a batch: each entry along it gets the results that
/// it would get alone. `axes` are the symbols of the inputs' axes that have that dim. Gives nothing
/// if that is proved, and otherwise the first node that stands in the way.
std::optional<std::string> find_mixing(const ir::Module& module, const Shape& axes);

/// The same proof, for outputs that can then be cut apart. It gives the axis of each output that
/// has the entries, or none where they all get the same; or else that node.
std::variant<std::vector<std::optional<int64_t>>, std::string> find_batch_axes(
    const ir::Module& module, const Shape& axes);

}  // namespace supple::ops
