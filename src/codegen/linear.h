#pragma once

#include <functional>
#include <optional>

#include "shape/dim.h"

namespace supple::codegen {

/// A value that is base + stride * lane in all active lanes, wherever `guard` holds. The three
/// parts are the same in all lanes.
struct Linear {
  Dim base;
  Dim stride = 0;
  Dim guard = 1;
};

/// Writes `dim` as a linear function of the lane, for lanes up to `last`. `of_symbol` does so for
/// each symbol.
///
/// A division, a remainder, a minimum or a maximum of a linear value is linear as long as one
/// vector does not straddle a step or a corner. That is the common case after a reshape or inside
/// a padded border, and the guard tells it from the rest at run time.
std::optional<Linear> linearize(const Dim& dim, const Dim& last,
                                const std::function<std::optional<Linear>(const Dim&)>& of_symbol);

}  // namespace supple::codegen
