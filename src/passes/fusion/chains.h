#pragma once

#include "passes/fusion/groups.h"
#include "target/target.h"

namespace supple::passes {

/// Joins those `groups` of `block` that gain from passing their images through the cache.
void join_chains(const ir::Block& block, const target::Target& target, Groups& groups);

}  // namespace supple::passes
