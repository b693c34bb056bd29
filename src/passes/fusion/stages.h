#pragma once

#include <optional>

#include "passes/values.h"

namespace supple::passes {

/// The kind of stage that the application `var` is the anchor of, if it needs one.
std::optional<ir::Stage::Kind> stage_kind(const Var& var);

/// The stages of a kernel with these bindings. `scores` is null unless it is an attention.
std::vector<ir::Stage> plan_stages(const std::vector<Var>& members, const Var& scores);

}  // namespace supple::passes
