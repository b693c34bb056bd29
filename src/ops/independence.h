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

/// For each input or output, the axis that has the entries, or none where they all share it.
using BatchAxes = std::vector<std::optional<int64_t>>;

/// The same proof, for outputs that can then be cut apart. It gives their axes, or else that node.
std::variant<BatchAxes, std::string> find_batch_axes(const ir::Module& module, const Shape& axes,
                                                     const BatchAxes& inputs);

}  // namespace supple::ops
