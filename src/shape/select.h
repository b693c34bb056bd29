#pragma once

#include "shape/dim.h"

namespace supple::shape {

/// `select` without the trial substitutions that look for equal arms.
Dim plain_select(const Dim& condition, const Dim& yes, const Dim& no);

/// `substitute` for those trials. It rebuilds selects with `plain_select`, or trials would nest to
/// an exponential cost.
Shape trial_substitute(std::span<const Dim> dims, const Substitution& replacements);

}  // namespace supple::shape
